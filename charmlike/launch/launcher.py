"""`charmlike run`: check the request, fork the keeper and through it the PEs, then become this host's agent."""

import os
import resource
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from charmlike.launch import copies, keeper, linux, ticket, wire
from charmlike.launch.options import UsageError
from charmlike.launch.outcome import MISUSED, Outcome
from charmlike.launch.plan import Plan, parse
from charmlike.launch.program import Program
from charmlike.launch.streams import Streams
from charmlike.launch.threads import share_cores

if TYPE_CHECKING:
    from charmlike.launch.cluster import Cluster

# A socket to the process that started this launcher. It gets the outcome, and the job ends if it closes.
CALLER = "CHARMLIKE_CALLER"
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
            print(plan.help)
            return 0
        if copies.this() and not plan.local:
            raise UsageError(copies.refusal("this command", "++local"))
        cluster = _find_hosts(plan)
        # Where paths differ, only the hosts can tell whether the program is there.
        program = None if cluster and any(host.node.pathfix for host in cluster.hosts) else Program(plan.command)
        check_recording(plan.record)
        file_limit = raise_file_limit(len(cluster.hosts) if cluster else plan.pes)
        if not cluster:
            bind(plan.bind)
    except UsageError as error:
        outcome = Outcome(MISUSED, f"charmlike run: {error}")
        if caller:
            wire.send(caller, *outcome)
        else:
            print(outcome.report, file=sys.stderr)
        return outcome.status
    finally:
        copies.stand_alone()

    def conclude(outcome: Outcome) -> Outcome:
        if caller:
            with suppress(ConnectionError):
                wire.send(caller, *outcome)
        return outcome

    if cluster:
        from charmlike.launch.agent import in_new_loop
        from charmlike.launch.tries import run_tries

        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os._exit(conclude(in_new_loop(run_tries(plan, cluster, caller))).status)

    # A prompt needs the terminal itself, for line editing.
    streams = Streams(range(1 if plan.interactive and os.isatty(0) else 0, plan.pes))

    def supervise(cores: int, listener: socket.socket, from_keeper: socket.socket) -> Outcome:
        from charmlike.launch.agent import Agent, in_new_loop  # asyncio loads while the PEs start

        async def serve() -> Outcome:
            agent = Agent(plan, range(plan.pes), cores, streams, prints_report=caller is None)
            agent.follow_keeper(from_keeper)
            if caller:
                agent.follow_caller(caller)
            return await agent.run(listener)

        return conclude(in_new_loop(serve()))

    assert program
    return run_host(plan, range(plan.pes), program, streams, file_limit, [caller] if caller else [], supervise)


def _find_hosts(plan: Plan) -> "Cluster | None":
    """None for a job that this process can run by itself, which pays for none of the imports."""
    if plan.local:
        plan.hosts = plan.nodelist = None
        plan.remote_shell = ()
    else:
        plan.slurm = "SLURM_JOB_NODELIST" in os.environ and not copies.nested
        if not (plan.hosts or plan.nodelist or plan.slurm):
            usual = filter(os.path.isfile, ("nodelist", os.path.expanduser("~/.nodelist")))
            plan.nodelist = os.environ.get("NODELIST") or next(usual, None)
        if plan.nodegroup and not plan.nodelist:
            raise UsageError("++nodegroup chooses from a node list; give one with ++nodelist")
    needs_head = plan.retries or plan.transport == "mpi"
    if not (needs_head or plan.hosts or plan.nodelist or plan.slurm):
        return None
    from charmlike.launch.cluster import choose

    cluster = choose(plan)
    if plan.transport == "mpi":
        from charmlike.launch.commands import check_mpi

        check_mpi(cluster)
    (first, _), *others = cluster.spread(plan.pes)
    if needs_head or others or not first.here or first.node.setup or first.node.pathfix:
        return cluster
    plan.bind = first.node.bind
    return None


def run_host(
    plan: Plan,
    pes: Sequence[int],
    program: Program,
    streams: Streams,
    file_limit: tuple[int, int],
    agents_own: Sequence[socket.socket | IO[bytes]],
    supervise: Callable[[int, socket.socket, socket.socket], Outcome],
) -> int:
    """Fork the keeper, and through it the PEs, and become their agent. This returns only in the PEs."""
    cores = linux.usable_cores()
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
        for unwanted in (listener, from_keeper, *agents_own):
            unwanted.close()
        streams.close_readers()
        share_cores(cores // plan.pes)
        linux.line_buffer_c_output()
        program.prepare()
        pe = keeper.fork_pes(pes, launcher, to_agent, streams.close_writers)
        streams.attach(pe)
        resource.setrlimit(resource.RLIMIT_NOFILE, file_limit)
        return _run_pe(program, ticket.Ticket(pe, address, os.getpid()))

    to_agent.close()
    streams.close_writers()
    outcome = supervise(cores, listener, from_keeper)
    keeper.end_descendants()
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


def check_recording(path: str | None) -> None:
    if path is None:
        return
    if path.endswith(".py"):
        raise UsageError(f"++record {path} would overwrite a Python file; name the recording first, then the script")
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
    except OSError as error:
        raise UsageError(f"cannot record to {path}: {error.strerror}") from None


def bind(cores: Sequence[int]) -> None:
    try:
        if cores:
            linux.bind(cores)
    except ValueError as error:
        raise UsageError(str(error)) from None


def raise_file_limit(pes: int) -> tuple[int, int]:
    """Return the limits as they were, for the PEs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = _FILES_PER_PE * pes + _FILES_BESIDES
    if hard < needed:
        raise UsageError(f"{pes} PEs need {needed} open files, but the limit is {hard}; raise it with `ulimit -n`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft, hard
