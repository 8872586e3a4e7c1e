"""Which jobs start, and on which cores: pure functions, used alike by the live queue and by replays."""

import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any, TypeVar

from charmlike.jobs.model import Cores, Host, Job, QueueError

# From the time, the waiting jobs (oldest first), the running ones and the number of free cores, to the jobs to start.
Scheduling = Callable[[float, Sequence[Job], Collection[Job], int], Iterable[Job]]
# From a number of cores, and hosts that have so many free, to the cores to take.
Allocation = Callable[[int, Sequence[Host]], Cores]
_T = TypeVar("_T")


def fcfs(now: float, waiting: Sequence[Job], running: Collection[Job], free: int) -> Iterator[Job]:
    """Strictly in order."""
    for job in waiting:
        if job.cores > free:
            return
        free -= job.cores
        yield job


def easy(now: float, waiting: Sequence[Job], running: Collection[Job], free: int) -> Iterator[Job]:
    """In order, but a later job may pass the first one if by the time limits that cannot delay it."""
    return _backfill(now, waiting, running, free, iter)


def shortest(now: float, waiting: Sequence[Job], running: Collection[Job], free: int) -> Iterator[Job]:
    """EASY, with the shortest time limit first among the jobs that may pass."""
    return _backfill(now, waiting, running, free, lambda jobs: sorted(jobs, key=lambda job: job.limit))


def _backfill(
    now: float, waiting: Sequence[Job], running: Collection[Job], free: int, order: Callable[[list[Job]], Iterable[Job]]
) -> Iterator[Job]:
    starting = list(fcfs(now, waiting, running, free))
    yield from starting
    free -= sum(job.cores for job in starting)
    candidates = [job for job in islice(waiting, len(starting) + 1, None) if job.cores <= free] if free else []
    if not candidates:
        return
    ends = sorted((expected_end(job, now), job.cores) for job in chain(running, starting))
    reserved, spare = _reservation(waiting[len(starting)].cores, ends, free)
    for job in order(candidates):
        in_time = now + job.limit <= reserved and job.limit < math.inf
        if job.cores <= free and (in_time or job.cores <= spare):
            free -= job.cores
            spare -= 0 if in_time else job.cores
            yield job


def _reservation(needed: int, ends: list[tuple[float, int]], free: int) -> tuple[float, int]:
    """The latest time at which so many cores will be free, and how many more there will be then."""
    reserved = math.inf
    for end, cores in ends:
        if free >= needed and end > reserved:
            break
        reserved, free = end, free + cores
    # Behind jobs with no limit, cores that only look spare could be taken again and again for ever.
    return reserved, free - needed if reserved < math.inf else 0


def expected_end(job: Job, now: float) -> float:
    return max(now, (now if job.started is None else job.started) + job.limit)


def compact(count: int, hosts: Sequence[Host]) -> Cores:
    """On as few hosts and NUMA nodes as can be, and in the smallest gap that will do."""
    return {
        host.name: [
            core for node, taken in _pack(share, [(node, len(node)) for node in host.free]) for core in node[:taken]
        ]
        for host, share in _pack(count, [(host, host.free_cores) for host in hosts])
    }


def _pack(count: int, rooms: list[tuple[_T, int]]) -> Iterator[tuple[_T, int]]:
    while count:
        fitting = [room for room in rooms if room[1] >= count]
        room = min(fitting, key=lambda room: room[1]) if fitting else max(rooms, key=lambda room: room[1])
        rooms.remove(room)
        yield room[0], min(room[1], count)
        count -= min(room[1], count)


def spread(count: int, hosts: Sequence[Host]) -> Cores:
    """On as many hosts and NUMA nodes as can be, the emptiest first: the most memory bandwidth for each PE."""
    cores: Cores = {}
    for name, core in _deal([[(host.name, core) for core in _deal(host.free)] for host in hosts])[:count]:
        cores.setdefault(name, []).append(core)
    return cores


def _deal(piles: list[list[_T]]) -> list[_T]:
    rounds = zip_longest(*sorted(piles, key=len, reverse=True))
    return [item for item in chain.from_iterable(rounds) if item is not None]


def scheduling(name: str) -> Scheduling:
    """The policy with this name or import path. What it returns is checked."""
    policy = _find(name, {"fcfs": fcfs, "easy": easy, "shortest": shortest})

    def checked(now: float, waiting: Sequence[Job], running: Collection[Job], free: int) -> list[Job]:
        try:
            jobs = list(policy(now, waiting, running, free))
            if jobs and (sum(job.cores for job in jobs) > free or len({job.id for job in jobs}) < len(jobs)):
                raise ValueError(f"it chose a job twice, or more than the {free} free cores")
            if not all(job in waiting for job in jobs):
                raise ValueError("it chose a job that is not waiting")
        except Exception as error:
            raise QueueError(f"the policy {name} failed: {error!r}") from error
        return jobs

    return checked


def allocation(name: str) -> Allocation:
    """The policy with this name or import path. What it returns is checked."""
    policy = _find(name, {"compact": compact, "spread": spread})

    def checked(count: int, hosts: Sequence[Host]) -> Cores:
        free = {(host.name, core) for host in hosts for node in host.free for core in node}
        try:
            cores = {host: list(chosen) for host, chosen in policy(count, hosts).items()}
            chosen = [(host, core) for host in cores for core in cores[host]]
            if not count == len(chosen) == len(free.intersection(chosen)):
                raise ValueError(f"{cores} are not {count} free cores")
        except Exception as error:
            raise QueueError(f"the policy {name} failed: {error!r}") from error
        return cores

    return checked


def _find(name: str, built_in: dict[str, Any]) -> Any:
    if name.lower() in built_in:
        return built_in[name.lower()]
    if ":" not in name and "." not in name:
        raise QueueError(f"there is no policy {name!r}; choose {', '.join(built_in)} or your own MODULE:FUNCTION")
    import pkgutil

    try:
        with redirect_stdout(sys.stderr):
            policy = pkgutil.resolve_name(name)
    except Exception as error:
        raise QueueError(f"cannot import the policy {name}: {error!r}") from error
    if not callable(policy):
        raise QueueError(f"the policy {name} is not a function; name one as MODULE:FUNCTION")
    return partial(_call_users, policy)


def _call_users(policy: Callable[..., Any], *arguments: Any) -> Any:
    """It gets lists of its own, whoever asks, and what it prints stays out of a command's JSON."""
    with redirect_stdout(sys.stderr):
        answer = policy(*(list(each) if isinstance(each, Collection) else each for each in arguments))
        return list(answer) if isinstance(answer, Iterator) else answer
