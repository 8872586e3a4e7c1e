from collections.abc import Sequence
from typing import Any

from charmlike.runtime.transport.shm import ShmTransport

class LinkedTransport(ShmTransport):
    def __init__(self, fd: int, pe: int, pes: int, neighbours: Sequence[int], limit: int, link: Any) -> None: ...
    def arrive(self, source: int, frames: Sequence[Any]) -> None: ...
