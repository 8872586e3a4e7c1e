from typing import Any

from charmlike.runtime.chares.collection import Directory
from charmlike.runtime.chares.element import Call, Element
from charmlike.runtime.scheduler.mailbox import Handler
from charmlike.runtime.scheduler.tasks import Task

class CallHandler(Handler):
    def __init__(self, directory: Directory) -> None: ...

class BroadcastHandler(Handler):
    def __init__(self, directory: Directory) -> None: ...

class Sweep(Task):
    def next_call(self) -> Call | None: ...

def pack_call(call: Call) -> tuple[Any, ...]: ...
def unpack_call(element: Element, packed: tuple[Any, ...]) -> Call: ...
