from typing import Any

from charmlike.runtime.transport.heap import Heap
from charmlike.runtime.transport.wire import Wire

class MpiWire(Wire):
    def __init__(self, heap: Heap, world: Any) -> None: ...
