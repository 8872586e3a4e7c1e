"""A PE that mpiexec or srun started: finding the other ranks through MPI, and giving each host an agent."""

import atexit
import io
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from types import TracebackType
from typing import Any, NamedTuple, NoReturn

from charmlike.launch import linux, resources, wire
from charmlike.launch.cluster import orders
from charmlike.launch.outcome import FAILED
from charmlike.launch.pe import copies, ticket
from charmlike.launch.resources import share_cores

ADDRESS = "CHARMLIKE_ADDRESS"
_MPICH = "libmpi.so.12"
_TIME_FOR_RANK_0 = 1.0  # to say why the job cannot start, before another rank's exit makes mpiexec kill it


class _Rank(NamedTuple):
    machine: tuple[Any, ...]  # ranks that agree in this can share memory and abstract sockets
    name: str
    pid: int
    cores: set[int]
    agent: str  # the name of the socket, should this rank be its host's first


def guard() -> None:
    """See that a rank which ends before `charm.start` does not leave the others waiting for it."""
    usual = sys.excepthook

    def abort(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        usual(kind, error, trace)
        mpi = sys.modules.get("mpi4py.MPI")  # the others may be in any call of the program's own
        if copies.this() and mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            ticket.flush_output()
            mpi.COMM_WORLD.Abort(FAILED)

    def excuse() -> None:
        linked = any(name in os.environ for name in ("PMI_RANK", "PMIX_RANK"))  # or nobody can be waiting
        if copies.this() and linked and "mpi4py.MPI" not in sys.modules:
            ticket.flush_output()
            with suppress(ImportError, RuntimeError):
                _world().allgather(None)

    if neighbours := os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") or os.environ.get("MPI_LOCALNRANKS"):
        share_cores(min((os.cpu_count() or 1) // int(neighbours), linux.usable_cores()))
    sys.excepthook = abort
    atexit.register(excuse)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, write_through=False)


def enrol(copy: copies.Copy) -> None:
    """Join the other copies, and hold a ticket to this host's agent."""
    copies.stand_alone()
    world = _checked_world(copy)
    pe = world.Get_rank()
    name = ticket.new_agent_name()
    spaces = [os.stat(f"/proc/self/ns/{kind}").st_ino for kind in ("net", "pid")]
    machine = (linux.boot_id(), *spaces, os.environ.get(ADDRESS))
    ranks = world.allgather(_Rank(machine, socket.gethostname(), os.getpid(), os.sched_getaffinity(0), name))
    if absent := [str(number) for number, rank in enumerate(ranks) if rank is None]:
        speaker = next(number for number, rank in enumerate(ranks) if rank)
        _stop(f"PE {', '.join(absent)} ended without calling charm.start, which every PE must call", pe == speaker)
    job, posts = orders.decode(copy.orders) if copy.orders else (None, [])
    hosts = [post.pes for post in posts] or _by_machine(ranks)
    if any(len({ranks[member].machine for member in host}) > 1 for host in hosts):
        _stop("MPI did not put the ranks on the hosts that were asked for", pe == 0)
    host = next(host for host in hosts if pe in host)
    if job or len(hosts) > 1:
        versions = world.allgather(orders.versions() if pe == host[0] else None)
        ours, other = (job.versions, "the launcher") if job else (versions[0], f"host {ranks[0].name}")
        for first, *_ in hosts:
            if difference := orders.difference(versions[first], ours, other):
                _stop(f"cannot start on host {ranks[first].name}: {difference}", pe == 0)

    agent = 0
    try:
        text = copy.orders or (_appoint_head(world, ranks, hosts) if len(hosts) > 1 else None)
        if bind := next((post.bind for post in posts if pe in post.pes), None):
            resources.bind(bind)
        if pe == host[0]:
            cores = bind or sorted(set().union(*(ranks[member].cores for member in host)))
            agent = _spawn_agent(name, {member: ranks[member].pid for member in host}, cores, text)
    except (OSError, ValueError) as error:
        print(f"charmlike: cannot start on host {ranks[pe].name}: {error}", file=sys.stderr, flush=True)
        world.Abort(FAILED)
    agent = world.allgather(agent)[host[0]]  # and now every agent's socket is there
    held = ticket.Ticket(pe, ranks[host[0]].agent, os.getpid())
    ticket.hold(held)
    os.environ[ticket.MARK] = str(agent)
    signal.signal(signal.SIGINT, lambda number, frame: os.kill(agent, wire.INTERRUPT))
    atexit.register(_part, held)


def _by_machine(ranks: list[_Rank]) -> list[list[int]]:
    machines: dict[tuple[Any, ...], list[int]] = {}
    for number, rank in enumerate(ranks):
        machines.setdefault(rank.machine, []).append(number)
    return list(machines.values())


def _world() -> Any:
    # With both MPICH and Open MPI installed, mpi4py would take the first that it finds, whoever started us.
    variables = os.environ
    if library := "libmpi.so.40" if "OMPI_COMM_WORLD_RANK" in variables else _MPICH * ("MPI_LOCALNRANKS" in variables):
        own = os.path.join(sys.prefix, "lib")
        variables.setdefault("MPI4PY_LIBMPI", os.pathsep.join([os.path.join(own, library), library, own, ""]))
    from mpi4py import MPI

    if not MPI.Is_initialized():
        MPI.Init_thread()
        atexit.register(MPI.Finalize)
    return MPI.COMM_WORLD


def _checked_world(copy: copies.Copy) -> Any:
    news = f"{copy.size or 'several'} copies of this program were started, but they cannot join into one job"
    alone = f"To run them as separate jobs, set {copies.ALONE}=1."
    slurm = "SLURM_STEP_ID" in os.environ
    try:
        world = _world()
    except (ImportError, RuntimeError) as error:
        cure = "Install MPI and `pip install 'charmlike[mpi]'`, or start the job with `charmlike run`."
        _stop(f"{news}: {str(error).splitlines()[0]}. {cure} {alone}", copy.rank == 0, wait=True)
    if world.Get_size() != (copy.size or max(world.Get_size(), copy.rank + 1)):
        from mpi4py import MPI

        cure = "srun's --mpi option must suit it (`srun --mpi=list`)" if slurm else "use the mpiexec that came with it"
        if "MPI_LOCALNRANKS" in os.environ:
            cure += f", or see that it finds MPICH's {_MPICH} (on Debian, link that name to libmpich.so.12)"
        cause = f"to {MPI.get_vendor()[0]}, which mpi4py loaded, the job has {world.Get_size()} rank; {cure}"
        _stop(f"{news}: {cause}. {alone}", copy.rank == 0, wait=True)
    return world


def _stop(reason: str, speak: bool, *, wait: bool = False) -> NoReturn:
    if speak:
        print(f"charmlike: {reason}", file=sys.stderr, flush=True)
    elif wait:
        time.sleep(_TIME_FOR_RANK_0)
    raise SystemExit(FAILED)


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
            setsid=True,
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
