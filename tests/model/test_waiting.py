"""Coroutines, @when, self.wait, timers and quiescence."""

import sys
import time

import numpy as np
import pytest
from model.common import Worker, last_pe, on_pes, results

from charmlike import (
    Array,
    Channel,
    Chare,
    CharmlikeError,
    Future,
    Group,
    NotThreadedError,
    charm,
    coro,
    threaded,
    when,
)

LIMIT = 10


class Stepper(Worker):
    step = 0

    @when("self.step == step")
    def advance(self, step, label=None):
        self.note(step if label is None else label)
        self.step += 1
        return step

    @when("step == self.step")
    @coro
    def mirrored(self, step):
        self.step += 1
        charm.sleep(0)
        self.note(step)

    @coro
    @when("self.step + extra >= LIMIT")
    def late(self, label, *, extra=0):
        self.note(label)

    @when("self.step == step")
    def peek(self, label, step=0):
        self.note(label)

    @when("step == self.step and (wanted or self.log) and self.looked()")
    def picky(self, label, step, wanted):
        self.note(label)

    @when("self.step == step or label == 'any'")
    def easy(self, label, step):
        self.note(label)

    def looked(self):
        self.looks = getattr(self, "looks", 0) + 1
        return True

    @when("self.looked() and self.step == step")
    def counted(self, step):
        self.step += 1

    @when("self.missing > 0")
    def broken(self):
        pass

    def set(self, step):
        self.step = step

    @coro
    def until(self, expression):
        self.wait(expression)
        return self.step


def test_a_marked_function_is_still_the_function():
    def function():
        return 1

    assert coro(function) is threaded(function) is function


@pytest.mark.parametrize("condition", ["self.step ==", "", lambda self: True])
def test_a_condition_must_be_an_expression(condition):
    with pytest.raises(CharmlikeError, match="condition"):
        when(condition)(lambda self: None)


def test_other_methods_run_while_a_coroutine_waits_at_any_depth(pes):
    def descend(self, gate, depth):
        return descend(self, gate, depth - 1) if depth else (gate.get(), len(self.log))

    worker, gates = Chare(Worker, onPE=last_pe()), [Future(), Future()]
    replies = [worker.do(descend, gate, 200, ret=True) for gate in gates]
    worker.note("meanwhile")
    gates[1].send("second")
    assert replies[1].get() == ("second", 1) and not replies[0].ready()
    gates[0].send("first")
    assert replies[0].get() == ("first", 1)


@on_pes(2)
@pytest.mark.parametrize(
    "wait",
    [
        lambda self: Future().get(),
        lambda self: Channel(self, self.thisProxy).recv(),
        lambda self: charm.wait([Future()]),
        lambda self: self.wait("False"),
        lambda self: charm.waitQD(),
        lambda self: charm.awaitCreation(Group(Worker)),
    ],
)
def test_waiting_outside_a_coroutine_names_the_method(pes, wait):
    with pytest.raises(NotThreadedError, match=r"Worker\.plainly .*@coro") as caught:
        Chare(Worker).plainly(wait, ret=True).get()
    assert caught.value.message == str(caught.value)


def test_what_is_satisfied_needs_no_coroutine(pes):
    def prepare(self):
        self.future, self.channel = Future(), Channel(self, self.thisProxy)
        self.future.send(1)
        self.channel.send(2)
        charm.wait([self.future, self.channel])

    def use(self):
        self.wait("True")
        charm.wait([self.future, self.channel])
        return self.future.get(), self.channel.recv()

    worker = Chare(Worker)
    results(worker, prepare)
    assert worker.plainly(use, ret=True).get() == (1, 2)


def test_a_coroutines_context_and_exception_are_its_own(pes):
    def hold(_, gate):
        try:
            raise KeyError("held")
        except KeyError:
            with np.errstate(divide="raise"):
                gate.get()
                return np.geterr()["divide"], sys.exc_info()[0]

    def look(_):
        return np.geterr()["divide"], sys.exc_info()[0]

    worker, gate = Chare(Worker), Future()
    held = worker.do(hold, gate, ret=True)
    assert results(worker, look) == worker.plainly(look, ret=True).get() == ("warn", None)
    gate.send()
    assert held.get() == ("raise", KeyError)


def test_thousands_of_coroutines_wait_at_once(pes):
    assert results(Array(Worker, 3000), lambda self: self.allreduce().get()) == [None] * 3000


@pytest.mark.parametrize("method", ["advance", "mirrored"])
def test_held_calls_run_when_their_turn_comes(pes, method):
    stepper = Chare(Stepper, onPE=last_pe())
    replies = [getattr(stepper, method)(step=step, ret=True) for step in (3, 1, 2)]
    assert stepper.notes(ret=True).get() == [] and not any(reply.ready() for reply in replies)
    getattr(stepper, method)(0)
    charm.wait(replies)
    assert stepper.notes(ret=True).get() == [0, 1, 2, 3]


def test_a_condition_is_true_as_each_call_starts(pes):
    steppers = Array(Stepper, 3)
    steppers.advance(1, "first")
    second = steppers.advance(1, "second", ret=True)
    steppers.set(1)
    assert steppers.notes(ret=True).get() == [["first"]] * 3
    steppers.set(1)
    assert second.get() == [1] * 3


def test_conditions_see_globals_keywords_and_defaults_and_release_the_oldest_first(pes):
    stepper = Chare(Stepper)
    stepper.set(-1)
    stepper.late("a")
    stepper.peek("b", 10)
    stepper.late("c", extra=1)
    stepper.peek("d", step=np.int64(10))
    stepper.peek("e", 10.0)
    stepper.peek("default")
    stepper.set(10)
    stepper.set(0)
    assert stepper.notes(ret=True).get() == ["a", "b", "c", "d", "e", "default"]


def test_the_rest_of_a_condition_with_an_equality_in_it_counts_too(pes):
    stepper = Chare(Stepper)
    stepper.picky("second", 1, False)
    stepper.picky("first", 1, True)
    stepper.easy("third", 1)
    stepper.set(1)
    stepper.easy("any", 7)
    assert stepper.notes(ret=True).get() == ["first", "second", "third", "any"]


def test_calls_held_by_an_equality_and_more_are_not_scanned(pes):
    stepper = Chare(Stepper, onPE=last_pe())
    for step in reversed(range(1000)):
        stepper.counted(step)
    step, looks = results(stepper, lambda self: (self.step, self.looks))
    assert step == 1000 and looks < 4000


@pytest.mark.parametrize("equal", [(np.float32(0.1), 0.1), ((1, np.complex64(0.1)), (1, 0.1))], ids=str)
def test_conditions_compare_equal_values_whose_hashes_differ(pes, equal):
    for wanted, reached in (equal, equal[::-1]):
        stepper = Chare(Stepper)
        stepper.peek("released", wanted)
        stepper.set(reached)
        assert stepper.notes(ret=True).get() == ["released"]


def test_conditions_compare_unhashable_values(pes):
    stepper = Chare(Stepper)
    stepper.peek("list", [1])
    stepper.peek("frozen", frozenset({2}))
    stepper.peek("array", 3)
    for value in ([1], {2}, np.array(3)):
        stepper.set(value)
    assert stepper.notes(ret=True).get() == ["list", "frozen", "array"]


def test_a_suspension_releases_held_calls(pes):
    def open_and_wait(self):
        self.step = 4
        self.wait("self.step == 5")
        return self.log

    stepper = Chare(Stepper)
    stepper.advance(4)
    assert results(stepper, open_and_wait) == [4]


def test_a_direct_call_ignores_the_condition(pes):
    assert results(Chare(Stepper), lambda self: self.advance(9)) == 9


def test_an_error_in_a_condition_is_the_calls(pes):
    stepper = Chare(Stepper)
    with pytest.raises(AttributeError, match="missing"):
        stepper.broken(ret=True).get()
    waiting = stepper.until("1 / (1 - self.step) < 0", ret=True)
    stepper.set(1)
    with pytest.raises(ZeroDivisionError):
        waiting.get()


@on_pes(2)
def test_a_hundred_thousand_held_calls(pes):
    stepper = Chare(Stepper, onPE=1)
    for step in range(100_000, -1, -1):
        stepper.advance(step)
    assert results(stepper, lambda self: self.log == list(range(100_001)))


def test_wait_sees_the_chare_and_the_globals(pes):
    stepper = Chare(Stepper, onPE=last_pe())
    assert stepper.until("self.step == 0", ret=True).get() == 0
    replies = [stepper.until(text, ret=True) for text in ("self.step > LIMIT", "self.step == 3")]
    for step in range(20):
        stepper.set(step)
    assert [reply.get() for reply in replies] == [11, 3]


def test_timers_fire_in_order_and_never_early(pes):
    fired, done, began = [], Future(), time.monotonic()
    for number in range(300):
        charm.scheduleCallableAfter(lambda number: fired.append((number, time.monotonic())), 0.01, [number])
    charm.scheduleCallableAfter(done, 0.02, args=["value"])
    assert done.get() == "value"
    assert [number for number, _ in fired] == list(range(300)) and fired[0][1] - began >= 0.01


def test_a_timer_calls_a_proxy_and_is_no_coroutine(pes):
    def wait():
        with pytest.raises(NotThreadedError):
            Future().get()
        done.send()

    group, done = Group(Worker), Future()
    assert charm.scheduleCallableAfter(group.note, 0, ["tick"]) is None
    charm.scheduleCallableAfter(wait, 0.001)
    done.get()
    assert group.notes(ret=True).get() == [["tick"]] * pes
    with pytest.raises(CharmlikeError, match="something to call"):
        charm.scheduleCallableAfter(1, wait)


def test_sleep_frees_the_pe_only_in_a_coroutine(pes):
    def nap(self):
        self.thisProxy.note("other")
        began = time.monotonic()
        charm.sleep(0.01)
        return time.monotonic() - began >= 0.01, len(self.log)

    assert results(Chare(Worker), nap) == (True, 1)
    assert Chare(Worker).plainly(nap, ret=True).get() == (True, 0)


def test_a_stream_of_messages_does_not_starve_a_timer(pes):
    def spin(self):
        if not self.log:
            self.thisProxy.plainly(spin)

    worker = Chare(Worker, onPE=0)
    worker.plainly(spin)
    charm.sleep(0.01)
    worker.note("stop")
    assert worker.notes(ret=True).get() == ["stop"]


class Spreader(Worker):
    def spread(self, depth):
        self.note(depth)
        for turn in range(2 if depth else 0):
            self.thisProxy[(self.thisIndex[0] * 2 + turn) % 7].spread(depth - 1, prio=turn)


def test_quiescence_comes_after_all_the_work_each_time(pes):
    array = Array(Spreader, 7)
    for times in (1, 2, 3):
        array[0].spread(9)
        charm.waitQD()
        assert sum(map(len, array.notes(ret=True).get())) == times * 1023


def test_quiescence_callbacks_of_any_pe(pes):
    group, done = Group(Worker), Future(pes + 1)
    charm.startQD(done)
    group.plainly(lambda self: (charm.startQD(self.thisProxy.note), charm.startQD(done)))
    assert done.get() == [None] * (pes + 1)
    charm.waitQD()
    assert group.notes(ret=True).get() == [["nothing"] * pes] * pes
    with pytest.raises(CharmlikeError, match="callback"):
        charm.startQD(print)


def test_waiting_things_do_not_delay_quiescence(pes):
    stepper, gate = Chare(Stepper), Future()
    stepper.advance(1)
    timed = stepper.do(lambda _: gate.get(timeout=60), ret=True)
    charm.waitQD()
    stepper.set(1)
    gate.send("open")
    assert timed.get() == "open"
