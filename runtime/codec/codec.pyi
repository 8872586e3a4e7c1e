from typing import Any

from charmlike.runtime.transport.heap import Heap

class Codec:
    def __init__(self, heap: Heap) -> None: ...
    def capture(self, value: object) -> Any: ...
