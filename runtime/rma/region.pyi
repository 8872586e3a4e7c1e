from typing import Any

import numpy as np
from numpy.typing import NDArray

from charmlike.runtime.rma.link import Link, Place

class Region:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    size: int
    array: NDArray[Any] | None
    link: Link
    place: Place
    def __init__(
        self,
        name: str,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        array: NDArray[Any] | None,
        link: Link | None,
        place: Place | None,
        seal_address: int = 0,
        serial: int = 0,
    ) -> None: ...
    @property
    def has_direct_atomics(self) -> bool: ...
    def add(self, at: int, step: int) -> int: ...
