from typing import Any

class Task:
    stack: Any
    def describe(self) -> str: ...

class Activation(Task):
    awaited: object

class ReadyQueue: ...
class Timer: ...

class Timers:
    pending: int
    fired: int
    def tasks(self) -> list[Task]: ...
