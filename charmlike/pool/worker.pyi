from collections.abc import Callable
from typing import Any, TypeAlias

from charmlike.pool.batch import Draft
from charmlike.runtime.scheduler.scheduler import Scheduler
from charmlike.runtime.sync.futures import Future, Futures

_OnResults: TypeAlias = Callable[[int, int, list[Any] | BaseException], None]

class Worker:
    def __init__(self, scheduler: Scheduler, futures: Futures, neighbours: tuple[int, ...]) -> None: ...
    @property
    def awaited(self) -> dict[int, _OnResults]: ...
    def draft(
        self,
        function: object,
        items: list[Any],
        start: int,
        count: int,
        chunksize: int,
        seats: int,
        prompt: bool,
    ) -> Draft: ...
    def unfinished(self) -> list[str]: ...
    def new_number(self) -> int: ...
    def publish(self, draft: Draft, number: int, pe: int, on_results: _OnResults) -> None: ...
    def publish_single(
        self, function: object, args: tuple[Any, ...], pe: int, with_future: bool
    ) -> Future[Any] | None: ...
    def future(self, origin: str) -> Future[Any]: ...
