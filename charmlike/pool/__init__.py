"""`charm.pool`: independent tasks, run by whichever PEs are free."""

import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeVar, overload

from charmlike.pool.jobs import Job, lanes_for
from charmlike.pool.worker import Worker
from charmlike.runtime.errors import ArgumentError
from charmlike.runtime.pe import Pe
from charmlike.runtime.sync.futures import Future

Item = TypeVar("Item")
Result = TypeVar("Result")
Pairs = Iterable[tuple[Callable[[Any], Any], Any]]


class Pool:
    """`allow_nested` changes nothing: a `@coro` function may always use the pool."""

    def __init__(self, pe: Pe) -> None:
        layout = pe.layout
        self._scheduler = pe.scheduler
        self._pes = layout.pes
        self._hosts = sorted(layout.hosts, key=lambda pes: layout.pe not in pes)
        self._turn = layout.pe
        self._worker = Worker(pe.scheduler, pe.futures, tuple(layout.neighbours))
        pe.checkpoints.vetoes.append(self._worker.unfinished)

    def map(
        self,
        func: Callable[[Item], Result],
        iterable: Iterable[Item],
        chunksize: int | None = None,
        ncores: int = -1,
        allow_nested: bool = False,
    ) -> list[Result]:
        """`[func(item) for item in iterable]`, on at most `ncores` PEs. Suspends until all are done."""
        self._scheduler.check_may_wait()
        results: list[Result] = self._start(checked(func), as_list(iterable), chunksize, ncores, False).get()
        return results

    @overload
    def map_async(
        self,
        func: Callable[[Item], Result],
        iterable: Iterable[Item],
        chunksize: int | None = ...,
        ncores: int = ...,
        multi_future: Literal[False] = ...,
        allow_nested: bool = ...,
    ) -> Future[list[Result]]: ...
    @overload
    def map_async(
        self,
        func: Callable[[Item], Result],
        iterable: Iterable[Item],
        chunksize: int | None = ...,
        ncores: int = ...,
        *,
        multi_future: Literal[True],
        allow_nested: bool = ...,
    ) -> list[Future[Result]]: ...
    def map_async(
        self,
        func: Callable[[Item], Result],
        iterable: Iterable[Item],
        chunksize: int | None = None,
        ncores: int = -1,
        multi_future: bool = False,
        allow_nested: bool = False,
    ) -> Any:
        """A future of what `map` would return or, with `multi_future`, a future for each item."""
        return self._start(checked(func), as_list(iterable), chunksize, ncores, multi_future)

    def submit(
        self, iterable: Pairs, chunksize: int | None = None, ncores: int = -1, allow_nested: bool = False
    ) -> list[Any]:
        """`[func(argument) for func, argument in iterable]`. Suspends until all are done."""
        self._scheduler.check_may_wait()
        results: list[Any] = self._start(None, checked_pairs(iterable), chunksize, ncores, False).get()
        return results

    def submit_async(
        self,
        iterable: Pairs,
        chunksize: int | None = None,
        ncores: int = -1,
        multi_future: bool = False,
        allow_nested: bool = False,
    ) -> Any:
        """A future of what `submit` would return or, with `multi_future`, a future for each pair."""
        return self._start(None, checked_pairs(iterable), chunksize, ncores, multi_future)

    def Task(
        self, func: Callable[..., Any], args: Sequence[Any] = (), ret: bool = False, awaitable: bool = False
    ) -> Any:
        """Run `func(*args)`. With either flag, return a future of the result."""
        if not isinstance(args, (list, tuple)):
            raise ArgumentError(f"a task's arguments must be in a list or tuple, not {args!r:.80}")
        self._turn += 1
        return self._worker.publish_single(func, tuple(args), self._turn % self._pes, ret or awaitable)

    def _start(self, func: object, items: list[Any], chunksize: int | None, ncores: int, each: bool) -> Any:
        chunksize = 1 if chunksize is None else whole_number("chunksize", chunksize)
        ncores = whole_number("ncores", ncores)
        if chunksize < 1:
            raise ArgumentError(f"chunksize must be at least 1, not {chunksize}")
        if ncores == 0:
            raise ArgumentError("ncores cannot be 0; a negative number means every PE")
        if ncores > self._pes:
            warnings.warn(f"ncores is {ncores}, but the job has only {self._pes} PE(s)", RuntimeWarning, stacklevel=3)
        self._turn += 1
        lanes = lanes_for(self._hosts, ncores if 0 < ncores < self._pes else None, self._turn)
        job = Job(self._worker, func, items, min(chunksize, len(items)), lanes, each)
        job.start(self._scheduler.post.codec.capture)
        return job.futures.copy() if each else job.futures[0]


def checked(func: object) -> object:
    if not callable(func):
        raise ArgumentError(f"the pool needs a function to call, not {func!r:.80}")
    return func


def as_list(items: Iterable[Item]) -> list[Item]:
    """A list needs no copy, as a job has captured its items when it has started."""
    return items if type(items) is list else list(items)


def checked_pairs(pairs: Pairs) -> list[Any]:
    items = list(pairs)
    for item in items:
        if not isinstance(item, (list, tuple)) or len(item) != 2:
            raise ArgumentError(f"submit needs pairs of a function and its argument, not {item!r:.80}")
    return items


def whole_number(name: str, value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be a whole number, not {value!r:.80}") from None
