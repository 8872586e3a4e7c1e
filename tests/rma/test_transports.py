"""One suite for every transport."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest
from jobs import run_job, start_command
from rma.scenarios import SCENARIOS

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def played(run):
    return run(HERE / "scenarios.py", status=None)


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(played, name):
    reports = [report[name] for line in played.lines if line.startswith("{") and name in (report := json.loads(line))]
    assert reports == [None], reports[0] if reports else f"the job ended before it:\n{played.stderr}"


def test_the_scenarios_end_quietly(played):
    assert (played.status, played.stderr) == (0, "")


@pytest.fixture(scope="session")
def digests_of_mpi4py(mpis):
    command = ["mpiexec", "-n", 3, sys.executable, HERE / "programs.py", "mpi4py"]
    with start_command(command, env=mpis("mpich").env) as job:
        result = job.finish(100, linger=5)
    assert result.status == 0 and len(set(result.lines)) == 12, result
    return sorted(result.lines)


def test_random_programs_agree_with_mpi4py(run, digests_of_mpi4py):
    """They also leave their windows open at the end of the job."""
    result = run(HERE / "programs.py")
    assert (sorted(result.lines), result.stderr) == (digests_of_mpi4py, "")


def test_a_lock_cycle_is_reported(run):
    source = """
        from charmlike import Chare, Group, Window, charm, coro

        class Diner(Chare):
            @coro
            def __init__(self):
                window = Window.allocate(self, 1)
                if self.thisIndex == 1:
                    window.free()
                with window.lock(self.thisIndex):
                    window.post([2 - self.thisIndex])
                    window.start([2 - self.thisIndex])
                    window.lock(2 - self.thisIndex, shared=self.thisIndex == 2)

        charm.start(lambda args: Group(Diner))
    """
    report = run(source, status=1).stderr
    assert "Deadlock" in report and "window.lock(2 - self.thisIndex" in report
    assert "waits for an exclusive lock on Diner[2], holding an exclusive lock on Diner[0]" in report
    assert "waits for a shared lock on Diner[0], holding an exclusive lock on Diner[2]" in report
    assert "Diner[1].__init__ on PE 1 waits for the other members to free a window" in report


def test_a_fence_is_not_taken_for_a_free(run):
    source = """
        from charmlike import Chare, Group, Window, charm, coro

        class Member(Chare):
            @coro
            def __init__(self):
                with Window.allocate(self, 1) as window:
                    if self.thisIndex == 2:
                        window.fence()
                        print("passed")

        charm.start(lambda args: Group(Member))
    """
    result = run(source, status=1)
    assert result.stdout == "" and "waits for the other members to free a window" in result.stderr
    assert "Member[2].__init__ on PE 2 waits for the other members to reach a window's fence" in result.stderr


def test_an_error_ends_a_job_that_is_using_a_window(run):
    source = """
        from charmlike import Chare, Group, Window, charm, coro

        class Member(Chare):
            @coro
            def __init__(self):
                window = Window.allocate(self, 1, int)
                while window.fetch_and_op(1, 2) < 50 or self.thisIndex != 2:
                    charm.sleep(0)
                raise ValueError("the true cause")

        charm.start(lambda args: Group(Member))
    """
    report = run(source, status=1).stderr
    assert report.startswith("Error in Member[2].__init__") and report.endswith("ValueError: the true cause\n")


@pytest.mark.parametrize("transport", ["zmq", "mpi"])
def test_hosts_with_a_network_between_them(network, mpis, digests_of_mpi4py, transport):
    """Three, so that a fence has two rounds."""
    env = network.env if transport == "zmq" else mpis("mpich").across(network)
    flags = ["++hosts", "h1,h2,h3", "++transport", transport]
    result = run_job(
        HERE / "programs.py", 3, flags, env=env, through=partial(network.on, "login"), timeout=100, linger=5
    )
    assert sorted(result.lines) == digests_of_mpi4py
