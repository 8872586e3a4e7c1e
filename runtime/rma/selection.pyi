from typing import Any

from charmlike.runtime.rma.region import Region
from charmlike.runtime.rma.strides import Strides

class Selection:
    start: int
    count: int
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> Strides: ...

def select(region: Region, offset: Any, shape: tuple[int, ...]) -> Selection: ...
