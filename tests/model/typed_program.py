"""A user's program with full annotations, which must satisfy mypy and run."""

from typing import assert_type

import numpy as np

from charmlike import Array, ArrayMap, Channel, Chare, Future, Group, Proxy, Reducer, charm, coro, readonlies, when


def longest(words: list[str]) -> str:
    return max(words, key=len)


Reducer.addReducer(longest)


class Backwards(ArrayMap):
    def procNum(self, index: tuple[int, ...]) -> int:
        return -index[0] % charm.numPes()


class Cell(Chare):
    def __init__(self, weight: float) -> None:
        self.weight = weight
        self.step = 0

    @when("self.step == step")
    def add(self, step: int, total: Future[float]) -> None:
        self.reduce(total, self.weight * self.thisIndex[0], Reducer.sum)

    @coro
    def talk(self) -> str:
        channel = Channel(self, self.thisProxy[self.thisIndex])
        channel.label = "loop"
        channel.send("a" * self.thisIndex[0])
        for ready in charm.iwait([channel]):
            assert_type(ready, Channel)
        word: str = self.allreduce(channel.recv(), Reducer.longest).get()
        return word


def main(args: list[str]) -> None:
    readonlies.size = 4
    cells = Array(Cell, readonlies.size, args=[0.5], map=Group(Backwards))
    single = Chare(Cell, args=[1.0], onPE=0)
    assert_type(single, Proxy)
    assert_type(Cell(1.0), Cell)
    charm.awaitCreation(cells, single)
    total: Future[float] = Future()
    cells.add(0, total)
    assert assert_type(total.get(timeout=20), float) == 3.0
    assert cells.talk(ret=True).get() == ["aaa"] * 4
    assert single.talk(ret=True).get() == ""
    cells[np.int64(1)].ckDestroy(awaitable=True).get()
    anything = Future()
    charm.scheduleCallableAfter(anything, 0, [cells[0:2].issec])
    print(anything.get())


charm.start(main)
