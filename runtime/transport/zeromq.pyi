from collections.abc import Sequence

from charmlike.runtime.transport.heap import Heap
from charmlike.runtime.transport.sockets import Sockets
from charmlike.runtime.transport.wire import Wire

LARGEST_FRAME: int

class ZmqWire(Wire):
    sockets: Sockets
    connections: int
    def __init__(
        self, heap: Heap, pe: int, sockets: Sockets, endpoints: Sequence[str], connections_kept: int = 64
    ) -> None: ...
