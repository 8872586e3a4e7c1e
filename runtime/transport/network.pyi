from collections.abc import Callable, Sequence

from charmlike.runtime.transport.heap import Heap
from charmlike.runtime.transport.shm import ShmTransport
from charmlike.runtime.transport.wire import Wire

class NetworkTransport(ShmTransport):
    wire: Wire
    def __init__(
        self,
        fd: int,
        pe: int,
        pes: int,
        neighbours: Sequence[int],
        limit: int,
        make_wire: Callable[[Heap], Wire],
        host_of: Callable[[int], str],
    ) -> None: ...
    def close(self, patience: float = 2) -> None: ...
