"""Forking a host's PEs through the keeper, which is the process between them and the launcher.

It forks the PEs, so that Python and the runtime are loaded once, and tells the agent how each one ended. Every
process of the job stays below it, and it clears them away when the PEs have ended or the launcher has been killed.
"""

import gc
import os
import resource
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, NoReturn

from charmlike.launch import cleanup, linux, wire
from charmlike.launch.outcome import Outcome
from charmlike.launch.pe import ticket, unwinding
from charmlike.launch.pe.program import Program
from charmlike.launch.pe.streams import Streams
from charmlike.launch.resources import share_cores

ABANDON = signal.SIGTERM
_ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def run_host(
    pes: Sequence[int],
    program: Program,
    streams: Streams,
    file_limit: tuple[int, int],
    agents_own: Sequence[socket.socket | IO[bytes]],
    supervise: Callable[[int, socket.socket, socket.socket], Outcome],
) -> int:
    """Fork the keeper, and through it the PEs, and become their agent. This returns only in the PEs."""
    cores = linux.usable_cores()
    address = ticket.new_agent_name()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(linux.abstract_address(address))
    listener.listen(len(pes))
    from_keeper, to_agent = socket.socketpair()
    linux.adopt_orphans()  # in case the keeper is killed
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if "ignore" was inherited, statuses would be thrown away
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)  # until each process has its handlers
    launcher = os.getpid()

    if os.fork() == 0:
        for unwanted in (listener, from_keeper, *agents_own):
            unwanted.close()
        streams.close_readers()
        share_cores(cores // len(pes))
        linux.line_buffer_c_output()
        program.prepare()
        pe = _fork_pes(pes, launcher, to_agent, streams.close_writers)
        streams.attach(pe)
        resource.setrlimit(resource.RLIMIT_NOFILE, file_limit)
        return _run_pe(program, ticket.Ticket(pe, address, os.getpid()))

    to_agent.close()
    streams.close_writers()
    outcome = supervise(cores, listener, from_keeper)
    cleanup.end_descendants()
    os._exit(outcome.status)  # nothing is buffered, and taking asyncio apart would only delay the caller


def _run_pe(program: Program, pes_ticket: ticket.Ticket) -> int:
    ticket.hold(pes_ticket)
    if program.executable:
        pes_ticket.export()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDING_SIGNALS)
    try:
        program.run()
    except SystemExit as stop:
        # Python would print the message of sys.exit("...") once for each PE.
        if isinstance(stop.code, int | None) or not ticket.report_crash(str(stop.code)):
            raise
        return 1
    finally:
        unwinding.note_end()
    return 0


def _fork_pes(pes: Sequence[int], launcher: int, agent: socket.socket, once_forked: Callable[[], None]) -> int:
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
        for pid, returncode in cleanup.reap():
            if pid in living:
                _tell(agent, "ended", living.pop(pid), returncode)
    cleanup.end_descendants()
    os._exit(0)


def _tell(agent: socket.socket, *message: object) -> None:
    with suppress(ConnectionError):  # the launcher has died, and ABANDON is on its way
        wire.send(agent, *message)
