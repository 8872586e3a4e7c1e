"""Every way to be stuck gets a report, and no correct program does."""

import contextlib
import re
import signal

import pytest
from jobs import TELLS_OF_REAPED

PROGRAM = """
    import threading, time
    from charmlike import *
    class Cell(Chare):
        step = 0
        @coro
        def read(self, future):
            future.get()
        @coro
        def listen(self):
            Channel(self, self.thisProxy[0]).recv()
        @when("self.step == step")
        def advance(self, step):
            pass
        @coro
        def until(self):
            self.wait("self.step > 0")
        def add(self, section=None):
            self.reduce(self.thisProxy.advance, 0, Reducer.sum, section)
        @coro
        def barrier(self):
            self.allreduce().get()
        def compute(self):
            print("computing")
            while True: time.sleep(0.01)
    class Unborn(Chare):
        @coro
        def __init__(self):
            Future().get()
    def main(args):
        cells = Array(Cell, 1000)
        {}
    charm.start(main)
"""

STUCK = {
    "future": ("Future().get()", ["main on PE 0 waits for a future", "line 31, in main", "Future().get()"]),
    "values": ("f = Future(3); f.send(); f.get()", ["a future that has 1 of its 3 values"]),
    "chain": (
        "cells[999].read(Future(), ret=True).get()",
        [
            "main on PE 0 waits for the result of Cell[999].read",
            "Cell[999].read on PE 2 waits for a future made on PE 0",
            "line 7, in read",
        ],
    ),
    "crowd": ("cells.read(Future())", ["(and 999 more like it)"]),
    "channel": ("cells[500].listen()", ["Cell[500].listen on PE 1 waits for an item on its channel from Cell[0]"]),
    "held": (
        "cells[500].advance(2)",
        ["a call of Cell[500].advance on PE 1 is held by @when('self.step == step')", "self.step = 0 and step = 2"],
    ),
    "wait": ("cells[0].until()", ["Cell[0].until on PE 0 waits for 'self.step > 0' to be true"]),
    "iwait": ("charm.wait([Future(), Future(2)])", ["main on PE 0 waits for any of 2 things"]),
    "reduction": (
        "cells[1:999].add()",
        ["reduction number 1 over Cell: 998 of 1,000 members contributed; missing are Cell[0], Cell[999]"],
    ),
    "lone contribution": ("cells.add(); cells[999].add()", ["number 2 over Cell: 1 of 1,000", "and 993 more"]),
    "section": ("part = cells[::400]; cells[400].add(part)", ["section(Cell): 1 of 3", "are Cell[0], Cell[800]"]),
    "barrier": ("cells[1:].barrier()", ["999 of 1,000", "missing are Cell[0]", "waits for the result of an allreduce"]),
    "never inserted": ("Array(Cell, ndims=1)[4].add()", ["Cell[4] on PE 1 was never inserted"]),
    "never done": ("a = Array(Cell, ndims=1); a.ckInsert(4); a.add()", ["Cell[4]", "waits for ckDoneInserting"]),
    "creation": ("charm.awaitCreation(Chare(Unborn))", ["Unborn.__init__", "main on PE 0 waits for the creation of"]),
    "after a timeout": ("f = Future(); f.send(); f.get(timeout=500); Future().get()", ["waits for a future"]),
    "destroyed": ("cells[0].until(); cells[0].ckDestroy()", ["Cell[0].until"]),
    "after a thread": ("threading.Timer(0.1, int).start(); Future().get()", ["waits for a future"]),
}


@pytest.mark.parametrize("way", STUCK)
def test_a_deadlock_says_who_waits_for_what(jobs, way):
    statement, phrases = STUCK[way]
    report = jobs.run(PROGRAM.format(statement), pes=3, status=1).stderr
    assert report.count("Deadlock") == 1 and len(report.splitlines()) < 15, report
    assert [phrase for phrase in phrases if phrase not in report] == [], report
    assert not re.search(r"\.pyx|charmlike/|\b_\w+ed\b", report), report


def test_a_deadlock_under_plain_python(jobs):
    assert "main on PE 0 waits for a future" in jobs.run(PROGRAM.format("Future().get()"), None, status=1).stderr


@pytest.mark.parametrize("size", [None, 3])
def test_an_interrupt_shows_the_same_picture(jobs, size):
    statement = "cells[1:999].add(); cells[0].until(); charm.waitQD(); cells[999].compute(ret=True).get()"
    with jobs.start(PROGRAM.format(statement), size) as job:
        job.wait_for("computing")
        job.process.send_signal(signal.SIGINT)
        status, _, report = job.finish(linger=5)
    assert status in (130, -signal.SIGINT) and "Traceback" not in report, report
    for phrase in (
        f"Cell[999].compute on PE {2 if size else 0} is running",
        "while True: time.sleep(0.01)",
        "main on PE 0 waits for the result of Cell[999].compute",
        "waits for 'self.step > 0' to be true",
        "998 of 1,000 members contributed",
    ):
        assert phrase in report, report


def test_a_dead_pe_is_named_with_its_signal(jobs):
    statement = "charm.thisProxy[1].exec('import os; os.kill(os.getpid(), 9)'); Future().get()"
    source = PROGRAM.format(statement).replace("charm.start", "charm.options.remote_exec = True; charm.start")
    on_mpi = jobs.options.get("transport") == "mpi"
    status, _, report = jobs.run(source, status=None, linger=10 * on_mpi)  # mpiexec does not wait for a rank's agent
    how = " ".join(re.findall(r"PE 1 .*?(died|SIGKILL)", report))
    may_be_unknown = on_mpi and not TELLS_OF_REAPED
    assert (status, how) == (137, "SIGKILL") or (may_be_unknown and (status, how) == (1, "died")), report


def test_a_job_that_something_will_wake_is_left_alone(jobs):
    source = """
        import threading, time
        from charmlike import *
        class Waker(Chare):
            def timer(self, done):
                charm.scheduleCallableAfter(done, 0.3)
            def thread(self, done):
                threading.Timer(0.3, done).start()
            def daemon(self, done):
                threading.Thread(target=lambda: done(time.sleep(0.3)), daemon=True).start()
            def compute(self, done):
                done(time.sleep(0.3))
            def quiescence(self, done):
                charm.startQD(done)
        def main(args):
            getattr(Chare(Waker, onPE=1), args[1])(done := Future())
            print(done.get())
        charm.start(main)
    """
    with contextlib.ExitStack() as stack:
        ways = "timer", "thread", "daemon", "compute", "quiescence"
        started = [stack.enter_context(jobs.start(source, args=[way])) for way in ways]
        assert [job.finish() for job in started] == [(0, "None\n", "")] * len(ways)
