from charmlike.runtime.transport.heap import Heap

class Handler:
    def __init__(self, heap: Heap) -> None: ...
