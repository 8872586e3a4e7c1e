"""Clearing away the processes that a job leaves behind."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from charmlike.launch import linux
from charmlike.launch.pe.ticket import MARK

_TIME_TO_TERMINATE = 0.3


def reap() -> list[tuple[int, int]]:
    """The children that have ended, each with its status."""
    ended = []
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append((child[0], os.waitstatus_to_exitcode(child[1])))
    return ended


def end_descendants() -> None:
    """Leave no process below this one, which must have been adopting orphans."""

    def remaining() -> list[int]:
        reap()
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
        return linux.descendants(os.getpid())

    _end(remaining)
    reap()


def end_marked() -> None:
    """Leave no process that carries this agent's mark."""
    _end(lambda: linux.started_with(MARK, str(os.getpid())))


def _end(remaining: Callable[[], list[int]]) -> None:
    """Ask first: multiprocessing's tracker, for one, needs a moment to remove the shared memory that it knows of."""
    asked: set[int] = set()
    out_of_reach: set[int] = set()
    deadline = time.monotonic() + _TIME_TO_TERMINATE
    while pids := set(remaining()) - out_of_reach:
        late = time.monotonic() > deadline
        for pid in pids if late else pids - asked:
            try:
                os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
            except ProcessLookupError:
                pass
            except PermissionError:
                out_of_reach.add(pid)
        asked |= pids
        time.sleep(0.005)
