"""A scheduling policy on a simulated clock: for replaying a log, and for the queue's expected start times."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from charmlike.jobs.model import Job, JobState, QueueError
from charmlike.jobs.policies import Scheduling, expected_end

Run = tuple[Job, float]  # a job, and for how long it runs
_SLOWDOWN_BOUND = 10.0  # seconds
_FORECAST_JOBS = 500


def simulate(policy: Scheduling, arrivals: Iterable[Run], free: int, under_way: Iterable[Run] = ()) -> Iterator[Job]:
    """Yield each job, with `started` and `ended`, as it starts. The policy is asked once for each instant."""
    coming = deque(sorted(arrivals, key=lambda run: run[0].submitted))
    durations = {job.id: seconds for job, seconds in coming}
    running = {job.id: job for job, _ in under_way}
    ends = sorted(((job.started or 0) + seconds, job.id) for job, seconds in under_way)
    waiting: deque[Job] = deque()
    while (now := min(coming[0][0].submitted if coming else math.inf, ends[0][0] if ends else math.inf)) < math.inf:
        while ends and ends[0][0] <= now:
            free += running.pop(heapq.heappop(ends)[1]).cores
        while coming and coming[0][0].submitted <= now:
            waiting.append(coming.popleft()[0])
        for job in list(policy(now, waiting, running.values(), free)) if waiting else ():
            waiting.remove(job)
            free -= job.cores
            running[job.id] = job = job._replace(state=JobState.RUNNING, started=now)
            heapq.heappush(ends, (end := now + durations[job.id], job.id))
            yield job._replace(ended=end)


def forecast(
    policy: Scheduling, now: float, waiting: Sequence[Job], running: Sequence[Job], free: int
) -> dict[str, float]:
    """When the first jobs in line will start if all use their whole limits. Behind a job with none, that is unknown."""
    arrivals = [(job._replace(submitted=now), job.limit) for job in waiting[:_FORECAST_JOBS]]
    under_way = [(job, expected_end(job, now) - (job.started or 0)) for job in running]
    return {job.id: job.started or now for job in simulate(policy, arrivals, free, under_way)}


def replay(policy: Scheduling, runs: Sequence[Run], cores: int) -> dict[str, float]:
    waits, slowdowns, work, last = [], 0.0, 0.0, -math.inf
    for job in simulate(policy, runs, cores):
        assert job.started is not None and job.ended is not None
        wait, seconds = job.started - job.submitted, job.ended - job.started
        waits.append(wait)
        slowdowns += max(1, (wait + seconds) / max(seconds, _SLOWDOWN_BOUND))
        work += seconds * job.cores
        last = max(last, job.ended)
    if len(waits) < len(runs):
        raise QueueError(f"the policy never started {len(runs) - len(waits)} of the jobs, though the machine was idle")
    makespan = last - min(job.submitted for job, _ in runs)
    return {
        "jobs": len(runs),
        "mean_wait": sum(waits) / len(runs),
        "max_wait": max(waits),
        "mean_bounded_slowdown": slowdowns / len(runs),
        "utilization": work / (cores * makespan) if makespan else 0.0,
        "makespan": makespan,
    }
