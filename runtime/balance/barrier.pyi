from collections.abc import Iterable

from charmlike.runtime.balance.rounds import Rounds
from charmlike.runtime.chares.collection import Directory
from charmlike.runtime.chares.element import Element

MEASURE_FIELDS: list[tuple[str, str]]

def measure(elements: list[Element], ticks_per_second: float, resize: bool) -> tuple[bytes, int]: ...
def forget_loads(elements: Iterable[Element], ticks_per_second: float) -> None: ...

class Barrier:
    members: dict[Element, None]
    arrived: int
    def __init__(self, directory: Directory, rounds: Rounds) -> None: ...
    def suspended(self) -> list[Element]: ...
    def release(self) -> None: ...
