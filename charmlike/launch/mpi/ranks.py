"""A PE that mpiexec or srun started: finding the other ranks through MPI, and giving each host an agent."""

import atexit
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any, NamedTuple

from charmlike.launch import linux, resources, wire
from charmlike.launch.cluster import orders
from charmlike.launch.mpi import early
from charmlike.launch.mpi.world import in_use, load_checked, stop
from charmlike.launch.outcome import FAILED
from charmlike.launch.pe import copies, ticket

ADDRESS = "CHARMLIKE_ADDRESS"
_TIME_TO_ARRIVE = 10.0


class _Rank(NamedTuple):
    machine: tuple[Any, ...]  # ranks that agree in this can share memory and abstract sockets
    name: str
    pid: int
    cores: set[int]
    agent: str  # the name of the socket, should this rank be its host's first


def enrol(copy: copies.Copy) -> None:
    """Join the other copies, and hold a ticket to this host's agent."""
    copies.stand_alone()
    world, ranks = _meet(copy)
    pe = world.Get_rank()
    job, posts = orders.decode(copy.orders) if copy.orders else (None, [])
    hosts = [post.pes for post in posts] or _by_machine(ranks)
    if any(len({ranks[member].machine for member in host}) > 1 for host in hosts):
        stop("MPI did not put the ranks on the hosts that were asked for", pe == 0)
    host = next(host for host in hosts if pe in host)
    if job or len(hosts) > 1:
        versions = world.allgather(orders.versions() if pe == host[0] else None)
        ours, other = (job.versions, "the launcher") if job else (versions[0], f"host {ranks[0].name}")
        for first, *_ in hosts:
            if difference := orders.difference(versions[first], ours, other):
                stop(f"cannot start on host {ranks[first].name}: {difference}", pe == 0)

    agent = 0
    try:
        text = copy.orders or (_appoint_head(world, ranks, hosts) if len(hosts) > 1 else None)
        if bind := next((post.bind for post in posts if pe in post.pes), None):
            resources.bind(bind)
        if pe == host[0]:
            cores = bind or sorted(set().union(*(ranks[member].cores for member in host)))
            agent = _spawn_agent(ranks[pe].agent, {member: ranks[member].pid for member in host}, cores, text)
    except Exception as error:  # of any kind, or the others would wait for this rank for ever
        print(f"charmlike: cannot start on host {ranks[pe].name}: {error}", file=sys.stderr, flush=True)
        world.Abort(FAILED)
    agent = world.allgather(agent)[host[0]]  # and now every agent's socket is there
    held = ticket.Ticket(pe, ranks[host[0]].agent, os.getpid())
    ticket.hold(held)
    os.environ[ticket.MARK] = str(agent)
    signal.signal(signal.SIGINT, lambda number, frame: os.kill(agent, wire.INTERRUPT))
    atexit.register(_part, held)


def _meet(copy: copies.Copy) -> tuple[Any, list[_Rank]]:
    """Return COMM_WORLD and its ranks, once all have come this far."""
    spaces = [os.stat(f"/proc/self/ns/{kind}").st_ino for kind in ("net", "pid")]
    machine = (linux.boot_id(), *spaces, os.environ.get(ADDRESS))
    ours = _Rank(machine, socket.gethostname(), os.getpid(), os.sched_getaffinity(0), ticket.new_agent_name())
    # If the program uses MPI itself, a rank that has ended cannot tell the others so.
    reminder = threading.Timer(_TIME_TO_ARRIVE, _remark_on_waiting, [copy.rank])
    if in_use():
        reminder.start()
    try:
        world = load_checked(copy)
        ranks = world.allgather(ours)
    finally:
        reminder.cancel()
    if early.SPEAKER in ranks:  # that rank says why
        raise SystemExit(FAILED)
    if absent := [str(number) for number, rank in enumerate(ranks) if rank == early.SILENT]:
        first = next(rank for rank in ranks if rank != early.SILENT)
        stop(f"PE {', '.join(absent)} ended without calling charm.start, which every PE must call", first == ours)
    return world, ranks


def _remark_on_waiting(pe: int) -> None:
    if early.speaks_for_host("waiting"):
        news = f"PE {pe} is waiting for other ranks to call charm.start, which every PE must call"
        print(f"charmlike: {news}", file=sys.stderr, flush=True)


def _by_machine(ranks: list[_Rank]) -> list[list[int]]:
    machines: dict[tuple[Any, ...], list[int]] = {}
    for number, rank in enumerate(ranks):
        machines.setdefault(rank.machine, []).append(number)
    return list(machines.values())


def _appoint_head(world: Any, ranks: list[_Rank], hosts: list[list[int]]) -> str:
    """Rank 0 spawns the head. Return its orders."""
    from charmlike.launch.cluster import network

    pe = world.Get_rank()
    address = None
    if any(host[0] == pe for host in hosts):
        chosen = os.environ.get(ADDRESS)
        address = network.resolve(chosen) if chosen else network.own_address()
        if not address or not network.is_own(address):
            raise ValueError(f"{ADDRESS}={chosen} is not an address of this host")
    addresses = world.allgather(address)
    text = None
    if pe == 0:
        names = [ranks[host[0]].name for host in hosts]
        names = names if len(set(names)) == len(names) else [addresses[host[0]] for host in hosts]
        posts = [(n, names[n], host, addresses[host[0]], addresses[0], ()) for n, host in enumerate(hosts)]
        _, connection = _spawn("head", sys.argv, posts)
        with connection:
            (text,) = wire.Inbox(connection).wait()
    return str(world.bcast(text))


def _spawn_agent(name: str, pids: dict[int, int], cores: list[int], text: str | None) -> int:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(linux.abstract_address(name))
        listener.listen(len(pids))
        pid, connection = _spawn("agent", sys.argv, pids, cores, text, listener.fileno(), inherited=listener.fileno())
        connection.close()
    return pid


def _spawn(*request: object, inherited: int | None = None) -> tuple[int, socket.socket]:
    """Start spawned.py with this request on its standard input, which is a socket."""
    ours, theirs = socket.socketpair()
    with theirs:
        pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-m", "charmlike.launch.mpi.spawned"],
            {**{name: value for name, value in os.environ.items() if name != ticket.MARK}, copies.ALONE: "1"},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                *([] if inherited is None else [(os.POSIX_SPAWN_DUP2, inherited, inherited)]),
                *linux.closings(but=inherited),  # MPI's own, whose closing tells mpiexec that this rank has gone
            ],
            setpgroup=0,  # Python from conda refuses setsid
            setsigmask={wire.INTERRUPT},  # until it has a handler
        )
    wire.send(ours, *request)
    return pid, ours


def _part(held: ticket.Ticket) -> None:
    """mpiexec and srun may kill the agent once a rank has exited, so wait until it has finished its work."""
    if ticket.held():
        ticket.flush_output()
        signal.signal(wire.ATTENTION, signal.SIG_IGN)
        with suppress(OSError), held.connect() as connection:
            wire.send(connection, "part", held.pe)
            connection.recv(1)
