from collections.abc import Callable, Sequence

from charmlike.runtime.chares.collection import Collection
from charmlike.runtime.chares.sections import Section
from charmlike.runtime.table import IdTable

class Round: ...

class Team:
    id: int
    owner: Collection | Section
    parts: list[tuple[Collection, Sequence[int]]]
    parent: int
    children: list[int]
    rounds: IdTable[Round]
    on_end: Callable[[Team], None] | None
    def rank_of(self, collection_id: int, slot: int) -> int: ...
    def contributions(self) -> list[int | None]: ...
    def vacate(self, rank: int) -> int: ...
