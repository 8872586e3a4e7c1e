"""What the launcher can tell of a running job."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest
from jobs import CHARMLIKE, run_job, start_job, wait_until

from charmlike.launch import linux, wire
from charmlike.launch.agent.watch import Watch

STUCK = """
    from charmlike import Chare, charm

    class Cruncher(Chare):
        def crunch(self):
            print("crunching")
            sum(range(10**12))  # C code, which runs no Python signal handler

    def main(args):
        if charm.numPes() > 1:
            Chare(Cruncher, onPE=1).crunch()
        charm.scheduleCallableAfter(lambda: print("waiting"), 0)
        charm.scheduleCallableAfter(print, 600)
        charm.Future().get()

    charm.start(main)
"""
BRIEF = "from charmlike import charm; charm.start(lambda args: (print('hello'), charm.sleep(0.05), charm.exit()))"


def heeding_sigint():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("pes", [None, 2], ids=["plain", "launched"])
def test_ctrl_c_shows_what_each_pe_was_doing(pes):
    with start_job(STUCK, pes, preexec_fn=heeding_sigint) as job:
        job.wait_for("ing\n", pes or 1)
        os.killpg(job.pid, signal.SIGINT)
        result = job.finish(linger=5)
    assert result.status == 130
    assert result.stderr.count("charm.Future().get()") == 1
    assert "Traceback" not in result.stderr
    assert not pes or "PE 1 does not answer: it has been in Cruncher.crunch for" in result.stderr
    assert not pes or ", in crunch" in result.stderr


def test_timelimit():
    result = run_job(STUCK, args=["++timelimit", "0.5"], status=124)
    assert result.stderr.startswith("charmlike: the time limit of 0.5 s is up\n")


def test_the_stack_of_a_process_that_is_stuck_in_c():
    stack = linux.anonymous_file("stack")
    source = f"""
import faulthandler
faulthandler.register({wire.DUMP_STACK}, {stack})
def crunch():
    print(flush=True)
    sum(range(10**12))
crunch()
"""

    async def ask_twice(pid):
        watch = Watch([], ((0,),), 1, {}, stack, lambda pe: pid)
        return await asyncio.gather(watch.stack_of(0), watch.stack_of(0))

    with subprocess.Popen([sys.executable, "-c", source], pass_fds=[stack], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            assert [text.count("in crunch") for text in asyncio.run(ask_twice(process.pid))] == [1, 1]
        finally:
            process.kill()
            os.close(stack)


@pytest.mark.parametrize("pes", [None, 2], ids=["plain", "launched"])
def test_a_job_started_with_no_flag_can_be_found(pes):
    with start_job(STUCK, pes, args=[marker := f"marker{os.getpid()}"]):
        wait_until(lambda: marker in subprocess.check_output([*CHARMLIKE, "ps"], text=True), what="ps to list it")


def test_even_a_brief_job_is_recorded(tmp_path):
    run_job(BRIEF, args=["++record", tmp_path / "profile"])
    report = json.loads(subprocess.check_output([*CHARMLIKE, "report", tmp_path / "profile", "--json"]))
    assert report["pes"] == 2
    assert report["seconds"] >= 0.05


def test_the_viewers_url_comes_first():
    result = run_job(BRIEF, args=["++view"])
    assert re.fullmatch(r".*http://127\.0\.0\.1:\d+/\S+\nhello\n", result.stdout)
    assert result.stderr == ""


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run_job(STUCK, args=["++server-port", port], status=1)
    assert str(port) in result.stderr
    assert "Traceback" not in result.stderr


def test_the_viewer_does_not_outlive_a_killed_launcher():
    with start_job(STUCK, args=["++view"]) as job:
        job.wait_for("crunching")
        assert any("view" in process.cmdline() for process in job.processes())
        job.process.kill()
        job.finish(linger=5)
