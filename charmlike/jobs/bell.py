"""Named pipes in the queue's folder. A process listens at one for as long as it lives, so ringing also tests that."""

import errno
import os
import subprocess
import sys
import warnings
from contextlib import suppress

from charmlike.jobs.store import private_file

SCHEDULER = "scheduler.bell"
LOG = "scheduler.log"


def listen(path: str) -> int:
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def ring(path: str, message: bytes = b"") -> bool:
    """Return whether anybody listens."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
            pipe.write(message)
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.ENOENT, errno.EPIPE):
            raise
        return False
    return True


def tell_scheduler(folder: str, *, news: bool = True) -> bool:
    """Return whether one is running. With `news` it looks at the jobs again."""
    return ring(os.path.join(folder, SCHEDULER), b"!" if news else b"")


def wake_scheduler(folder: str, *, news: bool = True) -> bool:
    """The same, but if none is running, start the built-in one."""
    if not (running := tell_scheduler(folder, news=news)):
        spawn("scheduler", folder)
    return running


def spawn(module: str, folder: str, *arguments: str, stdin: int | None = None) -> None:
    """Start a process of the queue's, which holds nothing of the caller's: no terminal, pipe or working directory."""
    command = [sys.executable, "-P", "-m", f"charmlike.jobs.{module}", folder, *arguments]
    with (
        open(os.path.join(folder, LOG), "ab", opener=private_file) as log,
        warnings.catch_warnings(action="ignore", category=ResourceWarning),  # subprocess reaps it at some later call
    ):
        given = subprocess.DEVNULL if stdin is None else stdin
        subprocess.Popen(command, stdin=given, stdout=log, stderr=log, cwd="/", start_new_session=True)
