from collections.abc import Callable
from typing import Any

from charmlike.runtime.chares.marks import Condition

def name_hash(name: str) -> int: ...
def validate(cls: object, base: type) -> None: ...
def check_entry(entry: Callable[..., Any]) -> None: ...

class Method:
    name: str
    label: str
    condition: Condition | Any  # or None

class ChareClass:
    cls: type[Any]
    key: int
    name: str
    def scan(self) -> int: ...
    def method(self, name: str) -> Method: ...

class Classes:
    def __init__(self, base: type, new_id: Callable[[], int]) -> None: ...
    def describe(self, cls: type) -> ChareClass: ...
