import asyncio
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy
import psutil
import pytest
from jobs import run_job, start_job, wait_until
from jupyter_client.manager import start_new_kernel

import charmlike
from charmlike import Chare, Group, charm
from charmlike.runtime.errors import CharmlikeError


@dataclass
class Point:
    x: int


class Refusal(Exception):
    def __init__(self, who, why):
        super().__init__(f"{who}: {why}")
        self.who = who


class Worker(Chare):
    def locate(self):
        return Point(charm.myPe())

    def refuse(self):
        raise Refusal("worker", "no")

    def perish(self):
        os.kill(os.getpid(), signal.SIGKILL)


def locate_all():
    return Group(Worker).locate(ret=True).get()


def test_calls_follow_one_another_and_leave_nothing():
    me = psutil.Process()
    before = me.children(), me.num_fds()
    for pes in (1, 3):
        assert charmlike.run(locate_all, pes=pes) == [Point(pe) for pe in range(pes)]
    assert (me.children(), me.num_fds()) == before


def test_a_closure_with_its_own_classes():
    offset = 10

    @dataclass
    class Local:
        value: int

        def shifted(self):
            return self.value + offset

    class Maker(Chare):
        def make(self, seed):
            return Local(seed.shifted() + charm.myPe())

    method = Local.shifted
    made = charmlike.run(lambda seed: Group(Maker).make(seed, ret=True).get(), Local(1), pes=2)
    assert made == [Local(11), Local(12)]
    assert Local.shifted is method


def test_an_exception_leaves_the_callers_class_as_it_was():
    class Local(Exception):
        def explain(self):
            return self.args

    def main():
        raise Local(1)

    method = Local.explain
    with pytest.raises(Local):
        charmlike.run(main)
    assert Local.explain is method


def test_large_arguments_and_results():
    array = numpy.arange(4_000_000)
    result = charmlike.run(numpy.negative, array, pes=2)
    assert result.flags.writeable
    assert (result == -array).all()


def test_output_reaches_the_callers_streams(capsys):
    charmlike.run(lambda: (print("résumé"), print("oops", file=sys.stderr)))
    assert capsys.readouterr() == ("résumé\n", "oops\n")


@pytest.mark.parametrize(
    "main",
    [
        lambda: Worker.refuse(None),
        lambda: Chare(Worker, onPE=1).refuse(ret=True).get(),
        lambda: (Chare(Worker, onPE=1).refuse(), charm.sleep(60)),
    ],
    ids=["in main", "through a future", "elsewhere"],
)
def test_an_exception_is_raised_in_the_caller(main, capsys):
    with pytest.raises(Refusal) as raised:
        charmlike.run(main, pes=2)
    assert (str(raised.value), raised.value.who) == ("worker: no", "worker")
    notes = "".join(raised.value.__notes__)
    assert notes.count("in refuse") == 1
    assert "callee" not in notes
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("main", "message"),
    [
        (lambda: charm.exit(3), "status 3"),
        (lambda: charm.Future().get(), "test_call.py"),
        (lambda: (Chare(Worker, onPE=1).perish(), charm.sleep(60)), "PE 1 .* SIGKILL"),
    ],
    ids=["status", "deadlock", "dead PE"],
)
def test_other_failures(main, message):
    with pytest.raises(CharmlikeError, match=message):
        charmlike.run(main, pes=2)


def test_exit_gives_none():
    assert charmlike.run(lambda: charm.exit()) is None


def test_what_cannot_be_pickled_is_named():
    with pytest.raises(TypeError, match="generator"):
        charmlike.run(print, (n for n in []))
    with pytest.raises(TypeError, match="generator"):
        charmlike.run(lambda: (n for n in []))


def test_the_callers_charm_options_hold_in_the_job(monkeypatch):
    monkeypatch.setattr(charm.options, "remote_exec", True)
    monkeypatch.setattr(charm.options, "message_memory", 2**26)

    def main():
        return charm.thisProxy[1].eval("6 * 7", ret=True).get(), charm.options.message_memory

    assert charmlike.run(main, pes=2) == (42, 2**26)


def test_options():
    assert charmlike.run(lambda: sys.argv[1:], LBPeriod=2, LBOff=True, view=False) == ["+LBPeriod", "2", "+LBOff"]
    with pytest.raises(CharmlikeError, match="time limit"):
        charmlike.run(lambda: charm.sleep(60), timelimit=0.3)
    with pytest.raises(TypeError, match="did you mean timelimit"):
        charmlike.run(print, time_limit=1)
    with pytest.raises(ValueError, match="number of PEs"):
        charmlike.run(print, pes=0)


def test_from_threads_and_under_a_running_loop():
    async def call():
        return charmlike.run(abs, -1)

    assert asyncio.run(call()) == 1
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda n: charmlike.run(abs, n), [-2, -3])) == [2, 3]


SCRIPT = """
    import sys
    import charmlike
    from charmlike import Chare, Group, Reducer, charm

    print("top level")
    sys.path.append("lib")
    SCALE = 1

    def longest(words):
        return max(words, key=len)

    Reducer.addReducer(longest)

    class Member(Chare):
        def report(self, to):
            import helper
            self.reduce(to, helper.LETTER * SCALE * (1 + charm.myPe()), Reducer.longest)

    def main():
        charm.thisProxy.updateGlobals({"SCALE": 2}, module_name=__name__, awaitable=True).get()
        result = charm.Future()
        Group(Member).report(result)
        return result.get()

    print(charmlike.run(main, pes=2), SCALE)
"""


@pytest.mark.parametrize("source", [SCRIPT, "import module"], ids=["script", "module being imported"])
def test_from_a_script_without_a_main_guard(source, tmp_path):
    (tmp_path / "lib").mkdir()
    files = {"lib/helper.py": "LETTER = 'a'", "module.py": SCRIPT}
    assert run_job(source, pes=None, cwd=tmp_path, files=files) == (0, "top level\naaaa 1\n", "")


WAITER = """
    import charmlike
    try:
        charmlike.run(lambda: (print("ready"), charmlike.charm.sleep(60)), pes=2)
    except KeyboardInterrupt:
        print("still here", charmlike.run(abs, -1))
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_an_interrupt_ends_the_job_and_not_the_caller(send):
    with start_job(WAITER, pes=None, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as job:
        job.wait_for("ready")
        send(job.pid, signal.SIGINT)
        assert job.finish() == (0, "ready\nstill here 1\n", "")


def test_the_job_ends_with_its_caller():
    with start_job(WAITER, pes=None) as job:
        job.wait_for("ready")
        job.process.kill()
        assert job.finish(linger=5).status == -signal.SIGKILL


CELL = """
import charmlike
from charmlike import Chare, Group, charm

class Answer:
    def __init__(self, pe):
        self.pe = pe

class Member(Chare):
    def answer(self):
        return Answer(charm.myPe())

    def fail(self):
        return {}["absent key"]

def main():
    print("from the job")
    return Group(Member).answer(ret=True).get()
"""


def test_in_a_jupyter_kernel():
    manager, client = start_new_kernel()

    def execute(code):
        printed = []

        def on_output(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                if "interrupt me" in printed[-1]:
                    manager.interrupt_kernel()

        reply = client.execute_interactive(code, output_hook=on_output, timeout=60, stop_on_error=False)
        return "".join(printed), reply["content"]

    try:
        execute(CELL)
        check = "print([(type(answer) is Answer, answer.pe) for answer in charmlike.run(main, pes=2)])"
        assert execute(check)[0] == "from the job\n[(True, 0), (True, 1)]\n"
        _, reply = execute("charmlike.run(lambda: Chare(Member, onPE=1).fail(ret=True).get(), pes=2)")
        assert reply["ename"] == "KeyError"
        assert 'return {}["absent key"]' in "".join(reply["traceback"])
        _, reply = execute("charmlike.run(lambda: (print('interrupt me'), charm.sleep(60)), pes=2)")
        assert reply["ename"] == "KeyboardInterrupt"
        wait_until(lambda: not psutil.Process(manager.provisioner.pid).children(recursive=True), timeout=5)
        assert execute(check)[1]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
