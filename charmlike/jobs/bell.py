"""Named pipes in the queue's folder. A process listens at one for as long as it lives, so ringing also tests that."""

import errno
import os
import sys
from contextlib import suppress

SCHEDULER = "scheduler.bell"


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


def wake_scheduler(folder: str, *, news: bool = True) -> None:
    """Start the built-in scheduler unless one is running."""
    if not ring(os.path.join(folder, SCHEDULER), b"!" if news else b""):
        spawn("scheduler", folder)


def spawn(module: str, folder: str, *arguments: str, stdin: int | None = None) -> None:
    """Start a process of the queue's, which holds nothing of the caller's: no terminal, pipe or working directory."""
    import subprocess
    import warnings

    from charmlike.jobs.store import private_file

    command = [sys.executable, "-P", "-m", f"charmlike.jobs.{module}", folder, *arguments]
    with (
        open(os.path.join(folder, "scheduler.log"), "ab", opener=private_file) as log,
        warnings.catch_warnings(action="ignore", category=ResourceWarning),  # subprocess reaps it at some later call
    ):
        given = subprocess.DEVNULL if stdin is None else stdin
        subprocess.Popen(command, stdin=given, stdout=log, stderr=log, cwd="/", start_new_session=True)
