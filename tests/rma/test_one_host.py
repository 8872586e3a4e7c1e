"""Windows among the runtime's other features."""

import json
import subprocess
import textwrap
from pathlib import Path

from jobs import CHARMLIKE, run_job

PRELUDE = """
import os, sys, threading, time
import numpy as np
from charmlike import *
"""


def run(source, pes=2, args=(), **options):
    return run_job(PRELUDE + textwrap.dedent(source) + "\ncharm.start(main)", pes, args, **options)


def test_importing_windows_does_not_load_numpy():
    source = "import sys\nfrom charmlike import *\ncharm.start(lambda args: print(Window, 'numpy' in sys.modules))"
    assert run_job(source, 1).stdout.endswith("Window'> False\n")


def test_the_example_in_the_docs_under_plain_python():
    source = (Path(__file__).parents[2] / "docs/windows.md").read_text().split("```")[1].removeprefix("python")
    assert run_job(source, None).lines == [f"PE 0 takes task {task}" for task in range(100)]


def test_a_member_is_pinned_and_fails_a_checkpoint_until_the_window_is_freed():
    source = """
        class Member(Chare):
            @coro
            def open(self):
                self.window = Window.allocate(self, 1)
            @coro
            def close(self):
                self.window.free()
            def move(self):
                self.migrate(1 - charm.myPe())
            def balance(self):
                self.AtSync()
            def resumeFromSync(self):
                pass
            def pe(self):
                return charm.myPe()

        def main(args):
            members = Array(Member, 2, useAtSync=True)
            for step in (members.open, members.close):
                step(ret=True).get()
                for attempt in (members.move, members.balance):
                    attempt()
                    charm.waitQD()
                    print(members.pe(ret=True).get())
                try:
                    charm.checkpoint("saved")
                except CharmlikeError as error:
                    print("Member[0] is a member of a live window" in str(error))
    """
    result = run(source, args=["+balancer", "RotateLB"])
    assert result.lines == ["[0, 1]", "[0, 1]", "True", "[1, 0]", "[0, 1]"]
    assert "it is a member of a live window" in result.stderr


def test_a_long_wait_takes_no_cpu_is_no_deadlock_and_shows_in_the_profile(tmp_path):
    source = """
        class Member(Chare):
            @coro
            def __init__(self):
                window = Window.allocate(self, 1 << 20)
                if self.thisIndex == 0:
                    with window.lock(0):
                        window.fence()
                        time.sleep(1)
                        for _ in range(5000):
                            window.put(1.0, 1)
                        window.put(window.local, 1)
                else:
                    window.fence()
                    began = time.process_time()
                    with window.lock(0):
                        print(time.process_time() - began)
                    window.put(window.local[:5000 + (1 << 19)], 0)
                    window.get(np.empty(1 << 19), 0)
                window.free()

        def main(args):
            Group(Member)
    """
    assert float(run(source, args=["++record", tmp_path / "profile"]).stdout) < 0.1
    report = json.loads(subprocess.check_output([*CHARMLIKE, "report", tmp_path / "profile", "--json"]))
    assert report["counters"]["window bytes"] == 8 * (5000 + (1 << 20))
    transfers, waits = report["phases"]["window transfers"], report["phases"]["window lock waits"]
    assert transfers["calls"] == 5003 and transfers["seconds"] > 0
    assert waits["calls"] == 1 and waits["seconds"] > 0.5


def test_many_members_on_few_pes():
    source = """
        class Member(Chare):
            @coro
            def count(self):
                with Window.allocate(self, 1, int) as window:
                    with window.lock(0):
                        seen = window.get(np.empty(1, int), 0)
                        charm.sleep(0)
                        window.put(seen + 1, 0)
                    window.fence()
                    return int(window.local[0])

        def main(args):
            print(Array(Member, 2000).count(ret=True).get()[0])
    """
    assert run(source).lines == ["2000"]


def test_exposing_arrays_leaves_their_neighbours_in_memory_alone():
    source = """
        import random

        class Member(Chare):
            @coro
            def __init__(self):
                random.seed(1)
                window, attached, others = Window.dynamic(self, int), [], []
                for turn in range(300):
                    others.append(np.full(random.choice([3, 200, 900, 40_000]), turn))
                    attached.append(np.full(random.choice([1, 200, 900, 40_000]), turn))
                    window.accumulate(np.ones_like(attached[-1]), 0, window.attach(attached[-1]))
                    if turn % 100 == 99:
                        if not (child := os.fork()):
                            for array in attached + others:
                                array[:] = -1
                            attached, others = [np.ones(size) for size in range(2000)], None
                            os._exit(0)
                        assert os.waitpid(child, 0)[1] == 0
                    if len(attached) > 30:
                        at = random.randrange(30)
                        array, other = attached.pop(at), others.pop(at)
                        window.detach(array)
                        assert (array == other[0] + 1).all() and (other == other[0]).all()
                window.free()
                maps = [line.split() for line in open("/proc/self/maps") if "charmlike-windows" in line]
                print(any(int(words[2], 16) >> 48 for words in maps))  # whether any array's pages are still shared

        def main(args):
            Group(Member)
    """
    assert run(source, 1).lines == ["False"]
