"""The keeper: the process between the launcher and the PEs.

It forks the PEs, so that Python and the runtime are loaded once, and tells the agent how each one ended. Every
process of the job stays below it, and it clears them away when the PEs have ended or the launcher has been killed.
"""

import gc
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from charmlike.launch import linux, wire

ABANDON = signal.SIGTERM
_TIME_TO_TERMINATE = 0.3


def fork_pes(pes: Sequence[int], launcher: int, agent: socket.socket, once_forked: Callable[[], None]) -> int:
    """Become the keeper. This returns only in the PEs, with the number of each."""
    keeper = os.getpid()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    linux.adopt_orphans()
    linux.signal_when_orphaned(launcher, ABANDON)
    gc.freeze()  # or each PE's collector would write to, and so copy, every page that they share
    living = {}
    for pe in pes:
        try:
            pid = os.fork()
        except OSError as error:
            _tell(agent, "unborn", pe, error.strerror)
            break
        if pid == 0:
            agent.close()
            linux.signal_when_orphaned(keeper, signal.SIGKILL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return pe
        living[pid] = pe
        _tell(agent, "born", pe, pid)
    # The PEs stay in the launcher's group, for the terminal's sake. The keeper must survive a kill of that group.
    os.setpgid(0, 0)
    once_forked()
    _keep(living, agent)


def _keep(living: dict[int, int], agent: socket.socket) -> NoReturn:
    while living and signal.sigwait({signal.SIGCHLD, ABANDON}) != ABANDON:
        for pid, returncode in _reap():
            if pid in living:
                _tell(agent, "ended", living.pop(pid), returncode)
    end_descendants()
    os._exit(0)


def _tell(agent: socket.socket, *message: object) -> None:
    with suppress(ConnectionError):  # the launcher has died, and ABANDON is on its way
        wire.send(agent, *message)


def _reap() -> list[tuple[int, int]]:
    ended = []
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append((child[0], os.waitstatus_to_exitcode(child[1])))
    return ended


def end_descendants() -> None:
    """Leave no process below this one, which must have been adopting orphans."""

    def remaining() -> list[int]:
        _reap()
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
        return linux.descendants(os.getpid())

    end_processes(remaining)
    _reap()


def end_processes(remaining: Callable[[], list[int]]) -> None:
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
