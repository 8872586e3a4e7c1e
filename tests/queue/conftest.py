import json
import os
import subprocess
from contextlib import suppress

import psutil
import pytest
from jobs import CHARMLIKE, Result, needs, wait_until

from charmlike.jobs import machine
from charmlike.jobs.bridge import Bridge

# Notes its start, then computes until a file appears.
GATED = """
import os, sys, time
from charmlike import Chare, Group, charm

class Member(Chare):
    def cores(self):
        return sorted(os.sched_getaffinity(0))

def main(args):
    print("cores", Group(Member).cores(ret=True).get(), flush=True)
    with open("starts", "a") as starts:
        print(args[1], file=starts)
    try:
        while not os.path.exists(args[1] + ".go") and not os.path.exists("all.go"):
            time.sleep(0.01)
    finally:
        print("unwound")
    charm.exit(int(args[2]) if args[2:] else 0)

charm.start(main)
"""


class Queue:
    """A queue of the test's own, used as from a shell."""

    def __init__(self, folder):
        self.folder, self.state = folder, folder / "state"
        self.bridge = Bridge(self.state)

    def __call__(self, *words, status=0, env=None, **options):
        command = [*CHARMLIKE, *map(str, words)]
        options = {"cwd": self.folder, "env": {**os.environ, **(env or {})}, **options}
        done = subprocess.run(command, capture_output=True, errors="surrogateescape", timeout=90, **options)
        assert status in (None, done.returncode), f"status {done.returncode}:\n{done.stdout}{done.stderr}"
        return Result(done.returncode, done.stdout, done.stderr)

    def submit(self, *words, **options):
        return self("submit", *words, **options).stdout.strip()

    def listing(self, *words):
        facts = json.loads(self("queue", "--json", "--all", *words).stdout)
        return facts | {job["id"]: job for job in facts["jobs"]}

    def starts(self):
        return (self.folder / "starts").read_text().split()

    def started(self, name):
        wait_until(lambda: name in self.starts(), 60, f"{name} to start")

    def release(self, name="all"):
        (self.folder / f"{name}.go").touch()

    def reaches(self, job_id, state):
        wait_until(lambda: self.bridge.job(job_id).state == state, 60, f"{job_id} to be {state}")

    def processes(self, module=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                ours = process.environ().get("CHARMLIKE_QUEUE") == str(self.state) and process.pid != os.getpid()
                if ours and module in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill(self, module):
        for process in (found := self.processes(module)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return len(found)


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """Fails a test that leaves a process behind, or during which one of the queue's own crashed."""
    monkeypatch.setenv("CHARMLIKE_QUEUE", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gated.py").write_text(GATED)
    (tmp_path / "starts").touch()
    made = Queue(tmp_path)
    yield made
    try:
        wait_until(lambda: not made.processes(), 20, "the queue's processes to go")
    finally:
        while made.processes():
            made.kill("")
        made.bridge.store.close()
    log = made.state / "scheduler.log"
    assert not log.exists() or log.read_text() == ""


@pytest.fixture
def two_cores(queue):
    """The numbers of the two cores to which the queue is limited."""
    needs(sum(map(len, machine.local_nodes())) >= 2, "two cores")
    queue.bridge.store.set_note("settings", {"cores": 2})
    queue.bridge.survey()
    return sorted(core for node in queue.bridge.machine()[0].nodes for core in node)
