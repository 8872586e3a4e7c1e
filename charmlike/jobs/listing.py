"""What `charmlike queue` prints."""

import math
import shlex
import time
from collections.abc import Iterator
from typing import Any

from charmlike.jobs import gauge
from charmlike.jobs.model import UNDER_WAY, Job, JobState
from charmlike.jobs.store import Store
from charmlike.viz.units import count, duration, printable

_WAITING_SHOWN = 40


def describe(store: Store, job: Job, details: dict[str, Any]) -> dict[str, Any]:
    """A job in JSON's terms."""
    output = store.file(job.id, "out")
    return {
        "id": job.id,
        "state": job.state,
        "cores": job.cores,
        "limit": job.limit if job.limit < math.inf else None,
        "command": job.command,
        "submitted": job.submitted,
        "expected_start": None,
        "started": job.started,
        "ended": job.ended,
        "status": job.status,
        "reason": job.reason,
        "hosts": None,
        "utilization": gauge.read(store.file(job.id, "gauge")).get("busy") if job.state in UNDER_WAY else None,
        "output": output,
        "recording": output.removesuffix("out") + "profile",
        **details,
    }


def lines(
    store: Store, facts: dict[str, Any], jobs: list[Job], details: dict[str, dict[str, Any]], *, everything: bool
) -> Iterator[str]:
    if facts:
        policies = f"{facts['policy']} scheduling, {facts['allocation']} allocation"
        yield f"{facts['free']} of {count(facts['cores'], 'core')} free; {policies}"
        yield from (f"{host['name']} is down: {printable(host['fault'])}" for host in facts["hosts"] if not host["up"])
        yield from map(printable, filter(None, [facts["problem"]]))
    waiting = [job for job in jobs if job.state == JobState.WAITING]
    shown = [job for job in jobs if job.finished] + [job for job in jobs if job.state in UNDER_WAY]
    shown += waiting if everything else waiting[:_WAITING_SHOWN]
    if not shown:
        yield "No jobs are waiting or running."
        return
    rows = [["JOB", "STATE", "CORES", "TIME", "LIMIT", "BUSY", "START", "COMMAND"]]
    rows += (_row(describe(store, job, details.get(job.id, {})), time.time()) for job in shown)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, command in rows:
        yield "  ".join([*map(str.ljust, cells, widths), command])
    if len(shown) < len(jobs):
        yield f"and {len(jobs) - len(shown):,} more waiting, which --all shows"


def _row(job: dict[str, Any], now: float) -> list[str]:
    started, expected = job["started"], job["expected_start"]
    if job["state"] == JobState.WAITING:
        start = "unknown" if expected is None else "now" if expected < now + 1 else f"in {duration(expected - now)}"
    else:
        start = time.strftime("%b %d %H:%M", time.localtime(started)) if started else "-"
    return [
        job["id"],
        f"failed ({job['status']})" if job["state"] == JobState.FAILED else job["state"],
        str(job["cores"]),
        duration(max((job["ended"] or now) - started, 0)) if started else "-",
        duration(job["limit"]) if job["limit"] else "-",
        "-" if job["utilization"] is None else f"{job['utilization']:.0%}",
        start,
        printable(shlex.join(job["command"]) + (f"  # {job['reason']}" if job["reason"] else "")),
    ]
