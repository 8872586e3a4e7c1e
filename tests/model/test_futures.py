"""Futures, channels, and waiting for several at once."""

import contextlib
import gc
import pickle
import time

import numpy as np
import pytest
from model.common import Worker, last_pe, on_pes, results

from charmlike import Array, Channel, Chare, CharmlikeError, Future, Group, Reducer, charm, threads


def test_the_names_of_a_future(pes):
    made = Future(), charm.Future(), charm.createFuture(num_vals=2), Group(Worker).pe(ret=True)
    assert all(isinstance(future, threads.Future) for future in made)


def test_one_value_from_anywhere_read_often(pes):
    for deliver, expected in ((lambda _, f: f.send([1]), [1]), (lambda _, f: f(0), 0), (lambda _, f: f(), None)):
        future = Future()
        Chare(Worker, onPE=last_pe()).plainly(deliver, future)
        assert not future.ready()
        assert future.get() == future.get() == expected and future.ready()


def test_a_value_is_captured_when_sent(pes):
    future, value = Future(), [1]
    future.send(value)
    value.append(2)
    assert future.get() == [1]


def test_several_values_come_in_order_of_arrival(pes):
    future = Future(3)
    for value in "cab":
        assert not future.ready()
        Group(Worker)[last_pe()].plainly(lambda _, value: future.send(value), value, ret=True).get()
    assert future.get() == ["c", "a", "b"]
    assert Future(0).get() == []
    with pytest.raises(CharmlikeError, match="-1"):
        Future(-1)


def test_an_exception_as_a_value_is_raised_once_all_are_in(pes):
    future = Future(2)
    future.send(KeyError("sent"))
    charm.waitQD()
    assert not future.ready()
    future.send(1)
    for _ in range(2):
        with pytest.raises(KeyError, match="sent"):
            future.get()


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_many_coroutines_on_many_pes_read_one_future(pes, early, count):
    future = Future(count)
    for _ in range(count if early else 0):
        future.send("v")
    replies = Array(Worker, 2 * pes).do(lambda _, future: future.get(), future, ret=True)
    charm.waitQD()
    for _ in range(0 if early else count):
        future.send("v")
    assert replies.get() == ["v" if count == 1 else ["v", "v"]] * 2 * pes


def test_a_future_outlives_its_makers_interest(pes):
    def make(_):
        future = Future()
        future.send("kept")
        return [future]

    def hand_on(self, future, hops):
        gc.collect(0)
        return results(self.thisProxy[hops % pes], hand_on, future, hops - 1) if hops else future.get()

    group = Group(Worker)
    (future,) = results(group[last_pe()], make)
    charm.waitQD()
    assert results(group[0], hand_on, future, 7) == "kept"


def test_a_future_survives_the_users_pickle(pes):
    future = Future()
    Group(Worker)[last_pe()].plainly(lambda _, data: pickle.loads(data).send(3), pickle.dumps(future))
    assert future.get() == 3


def test_polling_a_copy_sees_the_value(pes):
    def poll(_, future):
        while not future.ready():
            charm.sleep(0.001)
        return future.get()

    future = Future()
    charm.scheduleCallableAfter(future, 0.005, [8])
    assert results(Group(Worker), poll, future) == [8] * pes


@on_pes(2)
def test_the_seventy_thousandth_future_is_as_good_as_the_first(pes):
    group = Group(Worker)
    assert sum(future.get() for future in [group[1].echo(1, ret=True) for _ in range(70_000)]) == 70_000
    group.plainly(lambda self, total: self.reduce(total, 2, Reducer.sum), total := Future())
    charm.startQD(quiet := Future())
    assert (total.get(), quiet.get()) == (4, None)


def test_a_timeout_leaves_the_future_usable(pes):
    def give_up(_, future, seconds):
        began = time.monotonic()
        with pytest.raises(TimeoutError, match=f"after {seconds} s"):
            future.get(timeout=seconds)
        return time.monotonic() - began >= seconds

    group, future = Group(Worker), Future()
    for seconds in (0.01, 0, -1):
        assert all(results(group, give_up, future, seconds))
    assert all(group.plainly(give_up, future, 0, ret=True).get())
    charm.scheduleCallableAfter(future, 0.005, ["late"])
    assert results(group, lambda _: future.get(timeout=float("inf"))) == ["late"] * pes
    assert future.get(timeout=0) == "late"


def test_a_value_and_a_timeout_at_once_wake_the_reader_once(pes):
    for _ in range(20):
        future, after = Future(), Future()
        future.send("on time")
        with contextlib.suppress(TimeoutError):
            future.get(timeout=1e-6)
        charm.scheduleCallableAfter(after, 0.0002, ["after"])
        assert (after.get(), future.get()) == ("after", "on time")


def test_iwait_gives_the_ready_first_and_then_by_readiness(pes):
    def mix(self):
        futures, channel = [Future() for _ in range(3)], Channel(self, self.thisProxy)
        futures[2].send()
        futures[2].get()
        futures[1].send()
        channel.send("item")
        futures[0].send()
        return list(charm.iwait((*futures, channel))) == [futures[2], futures[1], channel, futures[0]], channel.recv()

    assert results(Chare(Worker), mix) == (True, "item")


def test_the_body_of_an_iwait_may_suspend_or_leave(pes):
    futures, seen = [Future() for _ in range(4)], []
    futures[3].send(3)
    for future in charm.iwait(futures):
        seen.append(future.get())
        if len(seen) == 3:
            break
        futures[len(seen)].send(len(seen))
        charm.sleep(0.001)
    futures[0].send(0)
    charm.sleep(0.001)
    assert [*seen, futures[0].get()] == [3, 1, 2, 0]


def test_wait_consumes_nothing_and_raises_nothing(pes):
    futures = [Future(), Future()]
    futures[0].send(ValueError("stored"))
    charm.scheduleCallableAfter(futures[1], 0.001)
    assert charm.wait(futures) is charm.wait([]) is None
    assert all(future.ready() for future in futures)
    with pytest.raises(CharmlikeError, match="only futures and channels"):
        charm.wait([None])


def test_channel_items_keep_their_form_and_order(pes):
    items = [(1,), (), (1, 2), ((3,),), (None,), ([],)]

    def talk(self):
        channel = Channel(self, remote=self.thisProxy[1 - self.thisIndex[0]])
        for values in items:
            channel.send(*values)
        channel.send(KeyError("ordinary"))
        return [channel.recv() for _ in items], type(channel.recv()), channel.ready()

    assert results(Array(Worker, 2), talk) == [([1, (), (1, 2), (3,), None, []], KeyError, False)] * 2


def test_the_kth_channel_joins_the_kth_whenever_it_is_opened(pes):
    def speak(self, other):
        for number in range(3):
            Channel(self, other).send(number)

    def listen(self, other):
        return [channel.recv() for channel in reversed([Channel(self, other) for _ in range(3)])]

    for speaker in (Chare(Worker, onPE=last_pe()), Group(Worker)[0], Array(Worker, (2, 2))[1, 1]):
        listener = Chare(Worker, onPE=0)
        speaker.plainly(speak, listener)
        charm.waitQD()
        assert results(listener, listen, speaker) == [2, 1, 0]


class Ringed(Worker):
    def __init__(self, size):
        (i,) = self.thisIndex
        self.channels = [Channel(self, self.thisProxy[(i + step) % size]) for step in (-1, 1)]
        for channel in self.channels:
            channel.sender = i
            channel.send(np.array([i]))


def test_channels_opened_in_constructors(pes):
    def hear(self):
        assert all(self.channels) and self.channels[1].remote == self.thisProxy[(self.thisIndex[0] + 1) % 5]
        return sorted((channel.sender, channel.recv()[0]) for channel in charm.iwait(self.channels))

    expected = [sorted([(i, (i - 1) % 5), (i, (i + 1) % 5)]) for i in range(5)]
    assert results(Array(Ringed, 5, args=[5]), hear) == expected


def test_the_local_end_may_be_given(pes):
    def talk(self):
        me, other = self.thisProxy[self.thisIndex], self.thisProxy[1 - self.thisIndex[0]]
        channel = Channel(self, other, local=me if self.thisIndex[0] else None)
        channel.send(self.thisIndex)
        return channel.recv()

    assert results(Array(Worker, 2), talk) == [(1,), (0,)]


def test_several_coroutines_share_a_channels_items(pes):
    worker = Chare(Worker)
    worker.plainly(lambda self: setattr(self, "loop", Channel(self, self.thisProxy)))
    replies = [worker.do(lambda self: self.loop.recv(), ret=True) for _ in range(3)]
    worker.plainly(lambda self: [self.loop.send(number) for number in range(3)])
    assert [reply.get() for reply in replies] == [0, 1, 2]


@on_pes(2)
def test_a_channel_buffers_any_number_of_items(pes):
    def talk(self):
        channel = Channel(self, self.thisProxy[1 - self.thisIndex])
        for number in range(50_000):
            channel.send(number)
        self.allreduce().get()
        return all(channel.recv() == number for number in range(50_000))

    assert results(Group(Worker), talk) == [True, True]


@on_pes(2)
def test_misuse_of_a_channel(pes):
    def misuse(self):
        with pytest.raises(CharmlikeError, match="remote end must be the proxy of one chare"):
            Channel(self, self.thisProxy)
        with pytest.raises(CharmlikeError, match="not a live chare"):
            Channel(self.thisProxy[0], self.thisProxy[1])
        with pytest.raises(CharmlikeError, match="cannot be sent"):
            self.thisProxy.echo(Channel(self, self.thisProxy[0]))

    results(Group(Worker), misuse)
