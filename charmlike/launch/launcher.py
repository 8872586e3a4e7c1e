"""`charmlike run`: check the request, fork the keeper and through it the PEs, then become this host's agent."""

import os
import resource
import signal
import socket
import sys
from contextlib import suppress

from charmlike.launch import keeper, linux, ticket, wire
from charmlike.launch.options import UsageError
from charmlike.launch.outcome import MISUSED, Outcome
from charmlike.launch.plan import HELP, Plan, parse
from charmlike.launch.program import Program
from charmlike.launch.streams import Streams

# A socket to the process that started this launcher. It gets the outcome, and the job ends if it closes.
CALLER = "CHARMLIKE_CALLER"
THREAD_COUNTS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")
_ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_FILES_PER_PE = 4  # two pipes, a socket and a profile page
_FILES_BESIDES = 32


def main(arguments: list[str]) -> int:
    """Run a job and return its status. This returns in each PE too, when its program has ended."""
    _open_standard_streams()
    caller = socket.socket(fileno=int(os.environ.pop(CALLER))) if CALLER in os.environ else None
    try:
        plan = parse(arguments)
        if plan.help:
            print(HELP)
            return 0
        program = Program(plan.command)
        _check_recording(plan.record)
        file_limit = _raise_file_limit(plan.pes)
    except UsageError as error:
        outcome = Outcome(MISUSED, f"charmlike run: {error}")
        if caller:
            wire.send(caller, *outcome)
        else:
            print(outcome.report, file=sys.stderr)
        return outcome.status

    cores = linux.usable_cores()
    # A prompt needs the terminal itself, for line editing.
    streams = Streams(range(1 if plan.interactive and os.isatty(0) else 0, plan.pes))
    address = f"agent/{os.getpid()}/{os.urandom(8).hex()}"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(linux.abstract_address(address))
    listener.listen(plan.pes)
    from_keeper, to_agent = socket.socketpair()
    linux.adopt_orphans()  # in case the keeper is killed
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if "ignore" was inherited, statuses would be thrown away
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)  # until each process has its handlers
    launcher = os.getpid()

    if os.fork() == 0:
        for unwanted in filter(None, (listener, from_keeper, caller)):
            unwanted.close()
        streams.close_readers()
        _share_cores(plan, cores)
        linux.line_buffer_c_output()
        program.prepare()
        pe = keeper.fork_pes(range(plan.pes), launcher, to_agent, streams.close_writers)
        streams.attach(pe)
        resource.setrlimit(resource.RLIMIT_NOFILE, file_limit)
        return _run_pe(program, ticket.Ticket(pe, address, os.getpid()))

    to_agent.close()
    streams.close_writers()
    from charmlike.launch.agent import supervise  # asyncio loads while the PEs start

    outcome = supervise(plan, cores, listener, from_keeper, streams, caller)
    keeper.end_descendants()
    if caller:
        with suppress(ConnectionError):
            wire.send(caller, *outcome)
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
    return 0


def _open_standard_streams() -> None:
    """If one is closed, the next socket or pipe would take its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _check_recording(path: str | None) -> None:
    if path is None:
        return
    if path.endswith(".py"):
        raise UsageError(f"++record {path} would overwrite a Python file; name the recording first, then the script")
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
    except OSError as error:
        raise UsageError(f"cannot record to {path}: {error.strerror}") from None


def _raise_file_limit(pes: int) -> tuple[int, int]:
    """Return the limits as they were, for the PEs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = _FILES_PER_PE * pes + _FILES_BESIDES
    if hard < needed:
        raise UsageError(f"{pes} PEs need {needed} open files, but the limit is {hard}; raise it with `ulimit -n`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft, hard


def _share_cores(plan: Plan, cores: int) -> None:
    # The other libraries follow OMP_NUM_THREADS unless told otherwise, so a user who set it means them too.
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    threads = chosen if chosen.isdigit() else str(max(1, cores // plan.pes))
    for library in THREAD_COUNTS:
        os.environ.setdefault(f"{library}_NUM_THREADS", threads)
