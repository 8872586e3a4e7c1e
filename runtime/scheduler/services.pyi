from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from charmlike.runtime.scheduler.mailbox import Handler
from charmlike.runtime.scheduler.scheduler import Scheduler
from charmlike.runtime.scheduler.tasks import Activation, Task

class FunctionCall(Activation):
    function: Callable[..., object]
    args: tuple[Any, ...]

class Services(Handler):
    scheduler: Scheduler
    pe: int
    pes: int
    def __init__(self, scheduler: Scheduler) -> None: ...
    def listen(self, *methods: Callable[..., object]) -> None: ...
    def tell(
        self, pes: Iterable[int], method: Callable[..., object], *args: Any, quiet: bool = False, urgent: bool = False
    ) -> None: ...
    def spawn(
        self,
        function: Callable[..., object],
        args: tuple[Any, ...],
        name: str,
        *,
        coroutine: bool = False,
        delay: float | None = None,
    ) -> FunctionCall: ...
    def enqueue(self, task: Task) -> None: ...
    def activity(self, name: str) -> AbstractContextManager[None]: ...
    def soon(self, function: Callable[[], object]) -> None: ...
    def later(self, seconds: float, function: Callable[[], object]) -> None: ...
