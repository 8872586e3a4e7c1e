from collections.abc import Callable
from typing import Any

from charmlike.runtime.chares.classes import Method
from charmlike.runtime.chares.collection import Collection
from charmlike.runtime.chares.conditions import HeldCalls
from charmlike.runtime.scheduler.tasks import Activation, Task

class Element:
    chare: Any
    collection: Collection
    slot: int
    load: int
    rank: int
    active: int
    constructing: bool
    destroyed: bool
    counted: bool
    pinned: bool
    indexless: bool
    holding: HeldCalls | None
    pipes: Any
    seats: dict[int, int] | None
    unseated: list[Any] | None
    deferred: list[Call] | None
    wish: int
    unmovable: int
    uses_sync: bool
    at_sync: bool

class Tally: ...
class Holding(Task): ...

class Call(Activation):
    element: Element
    method: Method
    args: tuple[Any, ...]
    keywords: tuple[str, ...] | None
    reply: int
    relayed: bool

def element_of(chare: object) -> Element: ...
def set_traveller(element: Element | None) -> None: ...
def traveller() -> Element: ...
def hold_calls_with(holding_class: Callable[[Element], Holding]) -> None: ...
