"""`charmlike run`: check the request, fork the keeper and through it the PEs, then become this host's agent."""

import os
import signal
import socket
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from charmlike.launch import keeper, resources, wire
from charmlike.launch.options import UsageError
from charmlike.launch.outcome import MISUSED, Outcome
from charmlike.launch.pe import copies
from charmlike.launch.pe.program import Program
from charmlike.launch.pe.streams import Streams
from charmlike.launch.plan import Plan, check_recording, parse, working_folder

if TYPE_CHECKING:
    from charmlike.launch.cluster.placement import Cluster


def main(arguments: list[str]) -> int:
    """Run a job and return its status. This returns in each PE too, when its program has ended."""
    _open_standard_streams()
    caller = socket.socket(fileno=int(os.environ.pop(wire.CALLER))) if wire.CALLER in os.environ else None

    def conclude(outcome: Outcome) -> Outcome:
        if caller:
            with suppress(ConnectionError):
                wire.send(caller, *outcome)
        return outcome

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
        file_limit = resources.raise_file_limit(len(cluster.hosts) if cluster else plan.pes)
        if cluster or plan.command[0] == "-m":
            working_folder()
        if not cluster:
            resources.bind(plan.bind)
    except UsageError as error:
        outcome = conclude(Outcome(MISUSED, f"charmlike run: {error}"))
        if not caller:
            print(outcome.report, file=sys.stderr)
        return outcome.status
    finally:
        copies.stand_alone()

    if cluster:
        from charmlike.launch.agent.loop import in_new_loop
        from charmlike.launch.cluster.tries import run_tries

        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os._exit(conclude(in_new_loop(run_tries(plan, cluster, caller))).status)

    # A prompt needs the terminal itself, for line editing.
    streams = Streams(range(1 if plan.interactive and os.isatty(0) else 0, plan.pes))

    def supervise(cores: int, listener: socket.socket, from_keeper: socket.socket) -> Outcome:
        from charmlike.launch.agent.agent import Agent  # asyncio loads while the PEs start
        from charmlike.launch.agent.loop import in_new_loop

        async def serve() -> Outcome:
            agent = Agent(plan, range(plan.pes), cores, streams, prints_report=caller is None)
            agent.follow_keeper(from_keeper)
            if caller:
                agent.follow_caller(caller)
            return await agent.run(listener)

        return conclude(in_new_loop(serve()))

    assert program
    return keeper.run_host(range(plan.pes), program, streams, file_limit, [caller] if caller else [], supervise)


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
    from charmlike.launch.cluster.placement import choose

    cluster = choose(plan)
    if plan.transport == "mpi":
        from charmlike.launch.cluster.commands import check_mpi

        check_mpi(cluster)
    (first, _), *others = cluster.spread(plan.pes)
    if needs_head or others or not first.here or first.node.setup or first.node.pathfix:
        return cluster
    plan.bind = first.node.bind
    return None


def _open_standard_streams() -> None:
    """If one is closed, the next socket or pipe would take its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
