from charmlike.runtime.rma.region import Region
from charmlike.runtime.rma.signals import Signals

LOCK_WORDS: int
ROW: int
HOST_WORDS: int
HOST: int
ELEMENT_BITS: int
MOST_ATTACHED: int

class Part:
    rank: int
    pe: int
    name: str
    region: Region | None
    locks: Signals
    epochs: Signals | None
    attached: dict[int, Region]
    def __init__(
        self, rank: int, pe: int, name: str, region: Region | None, locks: Signals, epochs: Signals | None
    ) -> None: ...
