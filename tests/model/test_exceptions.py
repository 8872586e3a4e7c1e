"""Where an exception goes, and what is shown of it."""

import re
import threading

import pytest
from model.common import Worker, last_pe, on_pes, results

from charmlike import Array, Chare, CharmlikeError, Future, Group, charm


class Overdrawn(ValueError):
    def __init__(self, balance, *, wanted):
        super().__init__(f"wanted {wanted} of {balance}")
        self.balance = balance


class Poison:
    def __reduce__(self):
        return int, ("not a number",)


def throw(_, make):
    raise make()


def odd_ones_fail(self):
    if self.thisIndex[0] % 2:
        raise KeyError(self.thisIndex[0])
    charm.sleep(0.002)
    self.note("finished")
    return "fine"


@pytest.mark.parametrize(
    "make",
    [
        lambda: KeyError("key"),
        lambda: Overdrawn(3, wanted=5),
        lambda: FileNotFoundError(2, "No such file", "data.txt"),
        lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        lambda: ExceptionGroup("several", [Overdrawn(1, wanted=2)]),
        lambda: StopIteration(3),
    ],
)
def test_get_raises_the_exception_itself_and_the_chare_lives(pes, make):
    worker, expected = Chare(Worker, onPE=last_pe()), make()
    with pytest.raises(type(expected)) as caught:
        worker.plainly(throw, make, awaitable=True).get()
    assert str(caught.value) == str(expected) and vars(expected).items() <= vars(caught.value).items()
    pe, text = caught.value.remote_stacktrace
    assert pe == last_pe() and "raise make()" in text and ".pyx" not in text
    assert worker.echo(1, ret=True).get() == 1


def test_an_exception_that_cannot_be_pickled_keeps_its_type_and_words(pes):
    for argument in (threading.Lock, Poison):
        with pytest.raises(RuntimeError, match="held"):
            results(Chare(Worker), throw, lambda argument=argument: RuntimeError("held", argument()))


def test_an_exception_keeps_its_cause_and_each_hop(pes):
    def inner(_):
        try:
            return 1 / 0
        except ZeroDivisionError as error:
            raise LookupError("outer") from error

    with pytest.raises(LookupError) as caught:
        results(Array(Worker, 2)[0], lambda self: results(self.thisProxy[1], inner))
    first, second = caught.value.__notes__
    assert "Worker[1].do" in first and "ZeroDivisionError" in first and "Worker[0].do" in second


def test_an_awaitable_broadcast_raises_after_all_have_finished(pes):
    array = Array(Worker, 5)
    with pytest.raises(KeyError):
        array.do(odd_ones_fail, awaitable=True).get()
    assert array.notes(ret=True).get()[::2] == [["finished"]] * 3


def test_a_broadcast_with_ret_lists_the_exceptions(pes):
    got = Array(Worker, 4).do(odd_ones_fail, ret=True).get()
    assert list(map(repr, got)) == ["'fine'", "KeyError(1)", "'fine'", "KeyError(3)"]


@on_pes(2)
def test_an_unreadable_result_takes_the_place_of_a_broadcasts_exceptions(pes):
    def answer(self):
        if self.thisIndex == 0:
            raise KeyError
        charm.waitQD()
        return Poison()

    with pytest.raises(ValueError, match="not a number"):
        Group(Worker).do(answer, ret=True).get()


def test_a_returned_exception_is_raised(pes):
    with pytest.raises(KeyError):
        Chare(Worker).echo(KeyError(), ret=True).get()
    assert Group(Worker).echo(KeyError(), awaitable=True).get() is None


def test_a_result_that_cannot_be_sent_is_the_calls_error(pes):
    array = Array(Worker, 4)
    with pytest.raises(CharmlikeError, match=r"(?s)cannot send a value of type lock.*Worker\[3\]\.do"):
        results(array[3], lambda _: threading.Lock())
    got = array.do(lambda self: threading.Lock() if self.thisIndex[0] % 3 else 0, ret=True).get()
    assert [isinstance(each, CharmlikeError) for each in got] == [False, True, True, False]


def test_a_value_that_cannot_be_unpickled_is_the_calls_error(pes):
    array, future = Array(Worker, 4), Future()
    future.send(Poison())
    for read in (
        array[3].echo(Poison(), ret=True).get,
        array.echo(Poison(), awaitable=True).get,
        array[3].do(lambda _: Poison(), ret=True).get,
        lambda: results(array, lambda _: Poison()),
        lambda: results(array[3], lambda _: future.get()),
    ):
        with pytest.raises(ValueError, match="not a number"):
            read()


FAILING = """
    from charmlike import *

    def fault(*_):
        raise ValueError("the cause")

    Reducer.addReducer(fault)

    class Cell(Chare):
        def __init__(self, sound=True):
            sound or fault()
        def work(self):
            fault()
        def add(self):
            self.reduce(Future(), 1, Reducer.fault)
        @coro
        def meet(self, absent):
            fault() if self.thisIndex in absent else self.allreduce().get()

    def main(args):
        cells = Array(Cell, (2, 3))
        {}

    charm.start(main)
"""


@pytest.mark.parametrize(
    ("statement", "place"),
    [
        ("fault()", r"Error in main on PE 0"),
        ("cells[1, 2].work()", r"Error in Cell\[1, 2\]\.work on PE 2"),
        ("cells.work()", r"Error in Cell\[\d, \d\]\.work on PE \d"),
        ("Group(Cell, args=[False])", r"Error in Cell\[(\d)\]\.__init__ on PE \1"),
        ("charm.scheduleCallableAfter(fault, 0.01)", r"Error in fault on PE 0"),
        ("cells.add()", r"PE \d"),
        ("cells[1, 2].work(ret=True).get()", r"(?s)Error in main on PE 0.*Raised in Cell\[1, 2\]\.work on PE 2"),
        ("cells[1, 2].work(ret=True)", r"(?s)nobody read.*Raised in Cell\[1, 2\]\.work on PE 2"),
        ("cells.work(ret=True)", r"nobody read"),
        ("kept = cells.work(awaitable=True); charm.waitQD(); exit()", r"nobody read"),
        # The others wait for those that failed, so the broadcast never ends.
        ("cells.meet([(1, 2)], awaitable=True).get()", r"Raised in Cell\[1, 2\]\.meet on PE 2"),
        ("cells.meet([(1, 2)], ret=True).get()", r"Raised in Cell\[1, 2\]\.meet on PE 2"),
        ("cells.meet([(1, 1), (1, 2)], ret=True).get()", r"Raised in Cell\[1, 1\]\.meet on PE 2"),
    ],
)
def test_an_error_ends_the_job_with_one_report_of_the_users_frames(jobs, statement, place):
    report = jobs.run(FAILING.format(statement), pes=3, status=1).stderr
    assert re.search(place, report), report
    assert report.count("ValueError: the cause") == report.count("in fault\n") == 1, report
    assert {name.rpartition("/")[2] for name in re.findall(r'File "(.*?)"', report)} == {"job.py"}, report


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("self.allreduce([1] * (1 + self.thisIndex), Reducer.sum)", "unequal shapes, (1,) and (2,)"),
        ("self.allreduce([1, 2] if self.thisIndex else 1, Reducer.max)", "unequal shapes, () and (2,)"),
        ("self.allreduce(1, Reducer.max if self.thisIndex else Reducer.sum)", "disagree on their reduction number 1"),
        ("self.allreduce() if self.thisIndex else self.reduce(Future())", "disagree"),
        ("f = Future(); f.send(1); f.send(2)", "one too many"),
        ("Array(Cell, ndims=1).ckInsert((1, 2))", "1 dimension"),
        ("a = Array(Cell, ndims=1); a.ckInsert(1); a.ckInsert(1, onPE=0)", "Cell[1] was inserted twice"),
        ("Array(Cell, 2, map=Group(Lost))", "Lost.procNum gave 7 for index (0,)"),
        ("self.thisIndex and charm.abort('enough')", "PE 1 aborted the job: enough"),
        ("charm.start(main)", "second time"),
    ],
)
def test_a_misuse_ends_the_job_and_is_named(jobs, statement, words):
    source = f"""
        from charmlike import *
        class Lost(ArrayMap):
            def procNum(self, index):
                return 7
        class Cell(Chare):
            def work(self):
                {statement}
        def main(args):
            Group(Cell).work()
        charm.start(main)
    """
    report = jobs.run(source, status=1).stderr
    assert report.count(words) == 1 and ".pyx" not in report, report
