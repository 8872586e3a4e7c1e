"""A rank before `charm.start`, with no agent yet: its end must leave none waiting, and its error show once."""

import atexit
import io
import math
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import TracebackType

from charmlike.launch import linux
from charmlike.launch.mpi import world
from charmlike.launch.outcome import FAILED
from charmlike.launch.pe import copies, ticket
from charmlike.launch.resources import share_cores

# What a rank that will never reach `charm.start` gives to the first gather, in which the others describe themselves.
SPEAKER = "speaker"  # it has an error to show
SILENT = "silent"

_TIME_TO_SPEAK = 1.0


def guard() -> None:
    world.choose_library()  # before the program can import mpi4py itself
    if neighbours := os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") or os.environ.get("MPI_LOCALNRANKS"):
        share_cores(min((os.cpu_count() or 1) // int(neighbours), linux.usable_cores()))
    sys.excepthook = partial(_on_error, sys.excepthook)
    atexit.register(_on_exit)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, write_through=False)


def speaks_for_host(subject: str) -> bool:
    """True for the first of a host's ranks to ask. It holds an abstract socket's name for as long as it lives."""
    # The parent is mpiexec's or Slurm's daemon. Two containers can share the names of sockets, yet use the same pids.
    address = linux.abstract_address(f"{subject}/{os.stat('/proc/self/ns/pid').st_ino}/{os.getppid()}")
    with socket.socket(socket.AF_UNIX) as name, suppress(OSError):
        try:
            name.bind(address)
        except OSError:
            name.setblocking(False)
            name.connect(address)
            return linux.trusted_peer(name) is None
        name.listen(socket.SOMAXCONN)
        name.detach()
    return True


def _on_error(
    usual: Callable[..., object], kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    def show() -> None:
        usual(kind, error, trace)
        ticket.flush_output()

    copy = copies.this()
    if not copy or not (world.in_use() or _awaited()):
        return show()
    ticket.flush_output()
    if everyone := world.in_use():  # the others may be in any call of the program's own, so none can be asked
        if speaks_for_host("abort"):
            show()
        time.sleep(_TIME_TO_SPEAK)  # mpiexec drops the output that it has not yet forwarded
        everyone.Abort(FAILED)
    elif speaks_for_host("error"):
        _offer(show, copy.rank)
    else:
        _excuse(SILENT)


def _offer(show: Callable[[], None], rank: int) -> None:
    """Show the error unless a lower rank does. If the others are slow to come, a child shows it meanwhile.

    A thread could not, as MPI holds the interpreter lock while it starts.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # for the child's status
    if (child := os.fork()) == 0:
        try:
            time.sleep(2 * _TIME_TO_SPEAK * math.log2(1 + rank))  # lower ranks go first
            show()
        finally:
            os._exit(0)
    ranks = _excuse(SPEAKER)
    os.kill(child, signal.SIGKILL)
    shown = os.waitpid(child, 0)[1] == 0
    if not shown and (len(ranks) <= rank or SPEAKER not in ranks[:rank]):  # with the wrong MPI each rank is alone
        show()


def _on_exit() -> None:
    if ticket.held():
        return
    ticket.flush_output()
    if copies.this() and _awaited():
        _excuse(SILENT)
    world.finalize_without_agent()


def _awaited() -> bool:
    """Whether other ranks may be waiting for this one in our own start of MPI."""
    return "mpi4py.MPI" not in sys.modules and any(name in os.environ for name in ("PMI_RANK", "PMIX_RANK"))


def _excuse(how: str) -> list[object]:
    """Return what every rank gave, or nothing if there is no MPI."""
    with suppress(ImportError, RuntimeError):
        return list(world.load().allgather(how))
    return []
