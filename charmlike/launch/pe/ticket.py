"""What makes a process a PE of a launched job, and its first words with the agent."""

import io
import os
import signal
import socket
import sys
from types import FrameType, TracebackType
from typing import NamedTuple

from charmlike.launch import linux, wire
from charmlike.launch.outcome import FAILED
from charmlike.launch.pe import copies, unwinding

_VARIABLE = "CHARMLIKE_PE"
# An agent that a PE spawned is nobody's ancestor, so it knows the PEs' subprocesses by this in their environment.
MARK = "CHARMLIKE_JOB"
# The descriptors of the request and the reply of `charmlike.run`, for as long as they are inherited.
CALL = "CHARMLIKE_CALL"


class Ticket(NamedTuple):
    pe: int
    agent: str  # the name of its socket
    holder: int  # the one process that may use it

    def export(self) -> None:
        """Leave it for the Python that a wrapper will start."""
        os.environ[_VARIABLE] = f"{self.pe}@{self.agent}"

    def connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(linux.abstract_address(self.agent))
        if linux.trusted_peer(connection) is None:
            connection.close()
            raise PermissionError(f"the socket {self.agent} belongs to another user")
        return connection


_held: Ticket | None = None


def new_agent_name() -> str:
    return f"agent/{os.getpid()}/{os.urandom(8).hex()}"


def held() -> Ticket | None:
    """This process's ticket. A child of a PE has none, whether it was forked or started afresh."""
    return _held if _held and _held.holder == os.getpid() else None


def obtain() -> Ticket | None:
    """This process's ticket, for which a copy that mpiexec or srun started must first join the others."""
    if not held() and (copy := copies.this()):
        from charmlike.launch.mpi import ranks

        ranks.enrol(copy)
    return held()


def hold(ticket: Ticket) -> None:
    """Behave as a PE from now on, although `charm.start` is still to come."""
    global _held
    _held = ticket
    copies.stand_alone()
    sys.excepthook = _report_exception
    signal.signal(wire.ATTENTION, lambda number, frame: unwinding.unwind(FAILED, frame))
    # Ctrl-C reaches the terminal's whole process group, and is the agent's to act on. SIG_IGN would be inherited.
    signal.signal(signal.SIGINT, lambda number, frame: None)


def claim_exported() -> None:
    """Take over the ticket that came through a wrapper, before any subprocess can inherit it."""
    if exported := os.environ.pop(_VARIABLE, None):
        pe, _, agent = exported.partition("@")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)
        hold(Ticket(int(pe), agent, os.getpid()))


def report_crash(report: str, error: bytes | None = None) -> bool:
    """Have the agent end the job, and show one such report however many PEs send it. False if there is no agent."""
    ticket = held()
    if ticket is None:
        return False
    unwinding.note_end()
    unwinding.limit_wait_for_threads()
    flush_output()
    try:
        with ticket.connect() as connection:
            wire.send(connection, "crash", ticket.pe, report, error)
            connection.recv(1)  # the agent must have read this by the time it hears that the PE has ended
    except OSError:
        return False
    return True


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, RuntimeError, ValueError):  # gone, closed, or interrupted in mid-write
            continue


def _report_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    from charmlike.runtime.tracebacks import format_error

    while trace and _is_launcher(trace.tb_frame):
        trace = trace.tb_next
    report = format_error(error.with_traceback(trace)).rstrip()
    if not report_crash(report):
        print(report, file=sys.stderr)


def _is_launcher(frame: FrameType) -> bool:
    names = frame.f_globals
    module = str(names.get("__name__"))
    if module == "__main__":
        return names is not vars(sys.modules["__main__"])
    return module == "runpy" or module.startswith("charmlike.")
