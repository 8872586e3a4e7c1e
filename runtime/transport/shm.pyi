from collections.abc import Sequence

from charmlike.runtime.transport.base import Transport

class ShmTransport(Transport):
    def __init__(self, fd: int, pe: int, pes: int, neighbours: Sequence[int], limit: int) -> None: ...
