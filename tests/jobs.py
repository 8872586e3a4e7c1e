"""Running real jobs from tests: each has a deadline, and fails if it leaves a process behind."""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from charmlike.launch.linux import anonymous_file

CHARMLIKE = [sys.executable, "-m", "charmlike"]
# Whether the kernel says how a process ended after its parent, such as mpiexec, has reaped it.
TELLS_OF_REAPED = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 15)
_MARK = "TEST_JOB_MARK"


def needs(condition, reason):
    """Skip the calling test or fixture unless `condition` holds. In CI, where everything is installed, fail it."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {reason}")


def wait_until(condition, timeout=20, what="the condition"):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s in vain for {what}"
        time.sleep(0.01)
    return value


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def lines(self):
        return self.stdout.splitlines()


class Job:
    """A running command. Its output goes to files, so it never waits for the test."""

    def __init__(self, command, folder, stdin=None, env=None, **popen_options):
        self.folder = Path(folder)
        self._mark = uuid.uuid4().hex
        self._files = [anonymous_file(name) for name in ("stdin", "stdout", "stderr")]
        if isinstance(stdin, str | bytes):
            os.pwrite(self._files[0], os.fsencode(stdin), 0)
            stdin = None
        options = {"stdout": self._files[1], "stderr": self._files[2], "start_new_session": True, **popen_options}
        self.process = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env={name: value for name, value in {**os.environ, **(env or {}), _MARK: self._mark}.items() if value},
            stdin=self._files[0] if stdin is None else stdin,
            **options,
        )
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self._written(1)

    @property
    def stderr(self):
        return self._written(2)

    def _written(self, stream):
        descriptor = self._files[stream]
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="surrogateescape")

    def wait_for(self, text, count=1, timeout=20):
        """Wait until standard output has `text` so many times."""
        wait_until(lambda: self.process.poll() is not None or self.stdout.count(text) >= count, timeout, repr(text))
        assert self.stdout.count(text) >= count, f"the job ended without {text!r}:\n{self.stdout}{self.stderr}"

    def processes(self):
        """Every living process that the command started, directly or not."""
        found = []
        for process in psutil.process_iter(["cmdline", "status"]):
            with suppress(psutil.Error, OSError):
                if process.environ().get(_MARK) == self._mark:
                    found.append(process)
        return found

    def finish(self, timeout=30, linger=0):
        """Wait for the end. Its other processes must be gone `linger` seconds later."""
        try:
            status = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            pytest.fail(f"the job still ran after {timeout} s:\n{self.stdout[-4000:]}{self.stderr[-4000:]}")
        deadline = time.monotonic() + linger
        while left := self.processes():
            assert time.monotonic() < deadline, f"still there after {linger} s: {[one.info for one in left]}"
            time.sleep(0.01)
        return Result(status, self.stdout, self.stderr)

    def close(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with self.process:
            self.process.kill()
        for descriptor in self._files:
            os.close(descriptor)


@contextmanager
def start_command(command, *, cwd=None, files=None, **options):
    """Yield a `Job` for any command, in `cwd` or a temporary folder, after writing `files` (name to source) there."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(cwd or temporary)
        for name, source in (files or {}).items():
            (folder / name).write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        job = Job(command, folder, **options)
        try:
            yield job
        finally:
            job.close()


def start_job(source, pes=2, args=(), *, files=None, through=list, **options):
    """`with start_job(...) as job`. `source` is a program's text, saved as job.py, or its Path.

    `args` may hold launcher options. With `pes=None` the program runs under plain Python. `through` makes the
    command to run from the list of words, as in `lambda words: ["mpiexec", "-n", "2", *words]`.
    """
    script = source if isinstance(source, Path) else "job.py"
    files = {**(files or {}), **({} if isinstance(source, Path) else {script: source})}
    runner = [sys.executable] if pes is None else [*CHARMLIKE, "run", f"+p{pes}"]
    return start_command(through([*runner, script, *args]), files=files, **options)


def run_job(source, pes=2, args=(), *, status=0, timeout=30, linger=0, **options):
    """Run a job as `start_job` does and return its `Result`, which must have this `status` unless that is None."""
    with start_job(source, pes, args, **options) as job:
        result = job.finish(timeout, linger=5 if pes is None else linger)
    assert status in (None, result.status), f"status {result.status}:\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    return result
