"""One call of `map` or `submit`, on the caller's PE: dealing its tasks out in batches, and collecting the results."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from charmlike.pool.batch import Draft, name_of
from charmlike.pool.worker import Worker
from charmlike.runtime.sync.futures import fail_together, fulfil


class Lane(NamedTuple):
    """Room for one batch at a time: on the host of `pe`, for so many of its PEs."""

    pe: int
    seats: int


class Progress:
    __slots__ = ("lane", "missing", "start")

    def __init__(self, lane: Lane, start: int, missing: int) -> None:
        self.lane = lane
        self.start = start
        self.missing = missing


def lanes_for(hosts: Sequence[Sequence[int]], cores: int | None, turn: int) -> list[Lane]:
    """`hosts` starts with the caller's. Without a cap on the cores, each has a second batch to go on to."""
    if cores is None:
        return [Lane(pes[turn % len(pes)], len(pes)) for pes in hosts] * 2
    lanes = []
    for pes in hosts:
        if cores > 0:
            lanes.append(Lane(pes[turn % len(pes)], min(cores, len(pes))))
            cores -= len(pes)
    return lanes


class Job:
    """Without a `function`, each item is a function and its argument."""

    def __init__(
        self, worker: Worker, function: object, items: list[Any], chunksize: int, lanes: list[Lane], each: bool
    ) -> None:
        self.worker = worker
        self.function = function
        self.items = items
        self.chunksize = chunksize
        self.lanes = lanes
        self.on_several_hosts = len(set(lanes)) > 1
        self.each = each
        self.dealt = 0
        self.size = self.missing = len(items)
        self.batches: dict[int, Progress] = {}
        self.results: list[Any] = [] if each else [None] * len(items)
        origin = "the pool's submitted tasks" if function is None else f"the pool's map of {name_of(function)}"
        self.futures = [worker.future(f"one of {origin}") for _ in items] if each else [worker.future(origin)]

    def start(self, capture: Callable[[Any], Any]) -> None:
        drafts = [(lane, self.dealt, self.draft(lane)) for lane in self.lanes if self.dealt < self.size]
        if self.dealt < self.size:
            self.function, rest = capture((self.function, self.items[self.dealt :]))
            self.items = [None] * self.dealt + rest
        else:
            self.items = []
        for lane, start, draft in drafts:
            self.publish(lane, start, draft)
        if not self.size and not self.each:
            fulfil(self.futures[0], [])

    def draft(self, lane: Lane) -> Draft:
        count = self.size - self.dealt
        if self.on_several_hosts:
            # Hosts cannot steal from each other, so batches shrink towards the end.
            share = max(lane.seats, count * lane.seats // (2 * sum(other.seats for other in self.lanes)))
            count = min(count, share + -share % self.chunksize)
        draft = self.worker.draft(self.function, self.items, self.dealt, count, self.chunksize, lane.seats, self.each)
        self.dealt += draft.count
        return draft

    def publish(self, lane: Lane, start: int, draft: Draft) -> None:
        number = self.worker.new_number()
        self.batches[number] = Progress(lane, start, draft.count)
        self.worker.publish(draft, number, lane.pe, self.receive)

    def receive(self, number: int, index: int, outcome: list[Any] | BaseException) -> None:
        if isinstance(outcome, BaseException):
            self.fail(outcome)
            return
        batch = self.batches[number]
        first = batch.start + index
        if self.each:
            for at, result in enumerate(outcome, first):
                fulfil(self.futures[at], result)
        else:
            self.results[first : first + len(outcome)] = outcome
        batch.missing -= len(outcome)
        self.missing -= len(outcome)
        if not batch.missing:
            del self.batches[number], self.worker.awaited[number]
            if self.dealt < self.size:
                self.deal(batch.lane)
            elif not self.missing and not self.each:
                fulfil(self.futures[0], self.results)

    def deal(self, lane: Lane) -> None:
        start = self.dealt
        try:
            self.publish(lane, start, self.draft(lane))
        except Exception as error:
            self.fail(error)
        else:
            self.items[start : self.dealt] = [None] * (self.dealt - start)

    def fail(self, error: BaseException) -> None:
        for number in self.batches:
            del self.worker.awaited[number]
        fail_together([future for future in self.futures if not future.ready()], error)
