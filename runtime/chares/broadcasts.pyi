from charmlike.runtime.chares.collection import Directory
from charmlike.runtime.chares.element import Call
from charmlike.runtime.scheduler.mailbox import Handler
from charmlike.runtime.scheduler.tasks import Task

class BroadcastHandler(Handler):
    def __init__(self, directory: Directory) -> None: ...

class Sweep(Task):
    def next_call(self) -> Call | None: ...
