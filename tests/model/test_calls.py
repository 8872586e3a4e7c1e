"""Proxies, calls, broadcasts and their order."""

import copy
import os
import pickle
import tempfile
import threading
import time

import numpy as np
import pytest
from model.common import Worker, last_pe, on_pes, results

from charmlike import (
    ArgumentError,
    Array,
    Chare,
    ChareIndexError,
    CharmlikeError,
    Future,
    Group,
    UnknownMethodError,
    charm,
    coro,
)


class Signatures(Chare):
    def usual(self, first, second=2, third=3):
        return first, second, third

    def everything(self, only, /, plain=0, *more, named, other=5, **rest):
        return only, plain, more, named, other, rest

    def ranked(self, prio):
        return prio

    async def modern(self):
        pass


class Napper(Worker):
    @coro
    def nap(self):
        charm.sleep(0.002 * self.thisIndex[0])
        self.note("woke")
        return self.thisIndex[0]


def test_a_call_never_runs_before_it_returns(pes):
    group = Group(Worker)
    member = group.ckLocalBranch()
    assert group[0].note(1) is None and group.note(2) is None
    assert member.log == []
    assert group[0].notes(ret=True).get() == [1, 2]


@pytest.mark.parametrize("flag", [True, 1, "yes"])
def test_what_each_flag_gives(pes, flag):
    array = Array(Napper, 4)
    assert array[3].nap(ret=flag).get() == array[3].nap(awaitable=flag).get() == 3
    assert array.nap(ret=flag).get() == array.nap(ret=flag, awaitable=flag).get() == [0, 1, 2, 3]
    assert array.nap(awaitable=flag).get() is None
    assert [len(log) for log in array.notes(ret=True).get()] == [3, 3, 3, 5]
    assert array.index(ret=False, awaitable=0) is None


def test_a_flag_needs_no_coroutine(pes):
    workers = Group(Worker)
    reply = workers[last_pe()].plainly(lambda self: self.thisProxy[0].echo(5, ret=True), ret=True)
    assert reply.get().get() == 5


def test_arguments_follow_the_signature(pes):
    array = Array(Signatures, 2)
    for call, expected in [
        (lambda proxy: proxy.usual(1, ret=True), (1, 2, 3)),
        (lambda proxy: proxy.usual(1, third=9, ret=True), (1, 2, 9)),
        (lambda proxy: proxy.usual(ret=True, second=8, first=7), (7, 8, 3)),
        (lambda proxy: proxy.usual(1, second=8, third=9, ret=True), (1, 8, 9)),
        (lambda proxy: proxy.everything(1, named=4, ret=True), (1, 0, (), 4, 5, {})),
        (lambda proxy: proxy.everything(1, 2, 3, named=4, only=6, ret=True), (1, 2, (3,), 4, 5, {"only": 6})),
        (lambda proxy: proxy.everything(*range(300), named=0, ret=True), (0, 1, tuple(range(2, 300)), 0, 5, {})),
        (lambda proxy: proxy.ranked(prio="mine", ret=True), "mine"),
    ]:
        assert call(array[1]).get() == expected
        assert call(array).get() == [expected] * 2


@on_pes(2)
@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda p: p.usaul(1), UnknownMethodError, "Signatures has no method 'usaul'; did you mean 'usual'"),
        (lambda p: p.usual(1, secnod=2), ArgumentError, "no parameter named 'secnod'; did you mean 'second'"),
        (lambda p: p.usual(1, awaitible=True), ArgumentError, "did you mean 'awaitable'"),
        (lambda p: p.usual(), ArgumentError, "Signatures.usual needs a value for 'first'"),
        (lambda p: p.usual(1, 2, 3, 4), ArgumentError, "at most 3"),
        (lambda p: p.usual(1, first=1), ArgumentError, "two values for 'first'"),
        (lambda p: p.everything(1), ArgumentError, "needs a value for 'named'"),
        (lambda p: p.everything(*range(70_000), named=1), ArgumentError, "at most 65,000"),
        (lambda p: p.usual(threading.Lock()), ArgumentError, "usual.*cannot send a value of type lock"),
        (lambda p: p.usual([1, {"deep": threading.Lock()}], ret=True), ArgumentError, "lock"),
        (lambda p: p.usual(1, prio="high"), ArgumentError, "prio"),
        (lambda p: p.usual(1, prio=2**70), ArgumentError, "prio"),
        (lambda p: p.modern(), CharmlikeError, "async"),
    ],
)
def test_a_wrong_call_is_refused_at_the_call(pes, call, kind, words):
    array = Array(Signatures, 2)

    def attempt(_):
        for proxy in (array, array[0], array[1], array[0:1]):
            with pytest.raises(kind, match=words):
                call(proxy)

    results(Group(Worker), attempt)
    assert array.usual(0, ret=True).get() == [(0, 2, 3)] * 2


def test_ways_to_write_an_index(pes):
    group, row, grid = Group(Worker), Array(Worker, 3), Array(Worker, (2, 3))
    assert group[False] == group[0] == group[np.int8(0)]
    assert row[1] == row[1,] == row[[1]] == row[np.int64(1)] == row[True] == row[np.array([1])]
    assert grid[1, 2] == grid[[1, 2]] == grid[np.array([1, 2])] == grid[np.uint8(1), 2]
    assert [type(i) for i in grid[np.array([1, 2])].index(ret=True).get()] == [int, int]


@on_pes(2)
def test_a_wrong_index_is_refused(pes):
    group, row, grid, single = Group(Worker), Array(Worker, 3), Array(Worker, (2, 3)), Chare(Worker)
    for proxy, index, words in [
        (group, -1, "index -1 is out of range for Worker, whose size is 2"),
        (group, 2, "out of range"),
        (row, 3, "size is 3"),
        (row, 2**64, "out of range"),
        (row, 1.0, "integers"),
        (row, "a", "integers"),
        (row, None, "integers"),
        (row, (0, 0), "1 dimension"),
        (grid, (0, 3), r"\(0, 3\) is out of range for Worker, whose size is 2 x 3"),
        (grid, 1, "2 dimension"),
        (single, 1, "out of range"),
    ]:
        with pytest.raises(ChareIndexError, match=words):
            proxy[index]
    with pytest.raises(TypeError, match="cannot be iterated"):
        list(row)


def test_proxies_are_values(pes):
    group, array, sparse = Group(Worker), Array(Worker, 2), Array(Worker, ndims=1)
    proxies = [group, group[0], group[:], array, array[0], array[1], sparse[2**80], Chare(Worker), Chare(Worker)]
    proxies += [array.note, array[0].note, array[0].notes]
    numbers = {proxy: number for number, proxy in enumerate(proxies)}
    assert len(numbers) == len(proxies) and all(proxies)
    assert all(proxy != 0 and proxy != (0,) for proxy in proxies)
    assert pickle.loads(pickle.dumps(proxies)) == copy.deepcopy(proxies) == proxies
    assert results(group, lambda _, table: (table[array[1]], table), numbers) == [(5, numbers)] * pes


def test_a_proxys_method_is_a_callback(pes):
    array = Array(Worker, 2)
    results(Chare(Worker, onPE=last_pe()), lambda _, *calls: [call("x") for call in calls], array[1].note, array.note)
    charm.waitQD()
    assert array.notes(ret=True).get() == [["x"], ["x", "x"]]


def test_calls_and_broadcasts_of_one_sender_keep_their_order(pes):
    sparse = Array(Worker, ndims=1)
    for index in range(3):
        sparse.ckInsert(index, onPE=(index + 1) % pes)

    def send(self, array):
        section = array[0:3]
        for number in range(120):
            padding = [np.zeros(50_000)] if number % 7 == 0 else []
            target = (array[2], array, section)[number % 3]
            target.plainly(lambda self, item, *_: self.note(item), (self.thisIndex, number), *padding)

    for array in (Array(Worker, 3), sparse):
        results(Group(Worker), send, array)
        charm.waitQD()
        log = array[2].notes(ret=True).get()
        for pe in range(pes):
            assert [number for sender, number in log if sender == pe] == list(range(120))


@on_pes(2)
def test_a_sent_message_does_not_wait_for_a_busy_sender(pes):
    def send_and_compute(self, folder):
        for number in range(20_000):
            self.thisProxy[0].note(number)
        self.thisProxy[0].plainly(lambda _: open(f"{folder}/arrived", "w").close())
        deadline = time.monotonic() + 20
        while not os.path.exists(f"{folder}/arrived") and time.monotonic() < deadline:
            time.sleep(0.002)
        return os.path.exists(f"{folder}/arrived")

    with tempfile.TemporaryDirectory() as folder:
        assert results(Group(Worker)[1], send_and_compute, folder)


def test_mutual_floods_arrive_whole(pes):
    def flood(self):
        for number in range(100):
            self.thisProxy.plainly(lambda self, block: self.note(block.min() + block.max()), np.full(30_000, number))

    group = Group(Worker)
    results(group, flood)
    charm.waitQD()
    assert [sorted(log) for log in group.notes(ret=True).get()] == [sorted([*range(0, 200, 2)] * pes)] * pes


def test_lower_priorities_run_first_and_equal_ones_in_order(pes):
    priorities = [3, 0, -1, 3, 1, -7, 0, None, -1, np.int64(2)]

    def send(self):
        for number, priority in enumerate(priorities):
            self.thisProxy[self.thisIndex].note(number, prio=priority)

    group = Group(Worker)
    group.plainly(send)
    charm.waitQD()
    assert group.notes(ret=True).get() == [sorted(range(10), key=lambda number: priorities[number] or 0)] * pes


@on_pes(2)
def test_priorities_order_what_waits_at_a_busy_pe(pes):
    def block(self, started, path):
        started.send()
        while not os.path.exists(path):
            time.sleep(0.001)

    group, started = Group(Worker), Future()
    with tempfile.TemporaryDirectory() as folder:
        group[1].plainly(block, started, f"{folder}/go")
        started.get()
        group[1].note("low", prio=5)
        group[1].note("plain")
        group.note("broadcast", prio=-1)
        assert group[0].echo(1, prio=4, ret=True).get() == 1
        group[1].note("high", prio=-2)
        time.sleep(0.05)  # between hosts they take a moment to land
        open(f"{folder}/go", "w").close()
        charm.waitQD()
    assert group[1].notes(ret=True).get() == ["high", "broadcast", "plain", "low"]


def test_an_urgent_call_still_waits_for_its_targets_constructor(pes):
    for create in (lambda: Chare(Worker, onPE=last_pe()), lambda: Array(Worker, pes)[last_pe()]):
        assert create().notes(prio=-1, ret=True).get() == []
    assert Group(Worker).notes(prio=-1, ret=True).get() == [[]] * pes
