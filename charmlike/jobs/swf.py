"""The Standard Workload Format of the Parallel Workloads Archive: one job a line, 18 numbers, -1 for unknown."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from charmlike.jobs.model import Job, JobState, QueueError
from charmlike.jobs.simulation import Run

_FIELDS = 18
_SIZE = re.compile(r"\s*Max(Procs|Nodes)\s*:\s*(\d+)(?=\s|$)", re.IGNORECASE)
_STATUS = {JobState.COMPLETED: 1, JobState.CANCELLED: 5}


class Log(NamedTuple):
    runs: list[Run]
    cores: int | None  # by the header
    unusable: int  # jobs with no run time or size, such as those cancelled while they waited


def read(path: str) -> Log:
    with open(path, "rb") as file:
        data = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            return _parse(io.TextIOWrapper(data, "utf-8-sig", errors="replace"))
        except (QueueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise QueueError(f"{path}: {error}") from None


def _parse(lines: Iterable[str]) -> Log:
    runs, unusable = [], 0
    sizes: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        record, _, comment = line.partition(";")
        if not (words := record.split()):
            if size := _SIZE.match(comment):
                sizes[size[1].lower()] = int(size[2])
            continue
        _, submitted, _, seconds, given, _, _, asked, estimate, *_ = fields = _numbers(words, number)
        cores = asked if asked > 0 else given
        if not cores.is_integer():
            raise QueueError(f"line {number}: {cores} is not a whole number of processors")
        if 2 <= fields[10] <= 4:  # one stretch of a job that has a line for the whole too
            continue
        if min(submitted, seconds, cores - 1) < 0:
            unusable += 1
        else:
            runs.append((Job(str(number), int(cores), estimate if estimate > 0 else seconds, submitted), seconds))
    return Log(runs, sizes.get("procs") or sizes.get("nodes"), unusable)


def _numbers(words: list[str], number: int) -> list[float]:
    if len(words) != _FIELDS:
        found = f"{len(words)}, beginning with {words[0][:20]!r}"
        raise QueueError(f"line {number}: a job has {_FIELDS} fields of plain UTF-8 text, but here are {found}")
    try:
        if math.isfinite(sum(fields := list(map(float, words)))):
            return fields
    except ValueError as error:
        raise QueueError(f"line {number}: {str(error)[:100]}") from None
    raise QueueError(f"line {number}: a number is not finite")


def write(jobs: Sequence[Job], cores: int) -> Iterator[str]:
    """The lines of a log of finished jobs."""
    origin = math.floor(min((job.submitted for job in jobs), default=0))
    header = {"Version": 2.2, "MaxJobs": len(jobs), "MaxRecords": len(jobs), "UnixStartTime": origin, "MaxProcs": cores}
    yield from (f"; {name}: {value}\n" for name, value in header.items())
    for number, job in enumerate(jobs, 1):
        wait = seconds = given = -1
        if job.started is not None and job.ended is not None:
            wait, seconds, given = round(job.started - job.submitted), math.ceil(job.ended - job.started), job.cores
        limit = math.ceil(job.limit) if job.limit < math.inf else -1
        fields = [number, round(job.submitted - origin), wait, seconds, given, -1, -1, job.cores, limit, -1]
        yield " ".join(map(str, [*fields, _STATUS.get(job.state, 0), 1, 1, -1, -1, -1, -1, -1])) + "\n"
