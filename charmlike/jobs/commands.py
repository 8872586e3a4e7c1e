"""`charmlike submit`, `queue`, `cancel`, `logs` and `wait`."""

import argparse
import json
import os
import shutil
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from charmlike.jobs import gauge, listing
from charmlike.jobs.local import Local
from charmlike.jobs.model import UNDER_WAY, UNFINISHED, Job, JobState, QueueError
from charmlike.jobs.store import default_folder
from charmlike.launch.options import UsageError
from charmlike.launch.outcome import MISUSED
from charmlike.launch.plan import parse
from charmlike.viz.units import printable

if TYPE_CHECKING:
    from charmlike.jobs.slurm import Slurm

_TIME_TO_START = 10  # for a job's monitor


def main(command: str, argv: list[str]) -> int:
    try:
        if command == "queue" and argv[:1] in (["configure"], ["export"], ["replay"]):
            from charmlike.jobs import subcommands

            return getattr(subcommands, argv[0])(argv[1:]) or 0
        return {"submit": submit, "queue": queue, "cancel": cancel, "logs": logs, "wait": wait}[command](argv) or 0
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (QueueError, UsageError, OSError, sqlite3.Error) as error:
        where = f"the database in {default_folder()}: " if isinstance(error, sqlite3.Error) else ""
        print(f"charmlike {command}: {where}{error}", file=sys.stderr)
        return MISUSED
    except KeyboardInterrupt:
        return 130


def _parser(run: Callable[[list[str]], object], *, json_output: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"charmlike {run.__name__}", description=run.__doc__, allow_abbrev=False)
    parser.add_argument("--to", choices=("local", "slurm"), help="your own queue (the default), or Slurm")
    if json_output:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _open(to: str | None, job_ids: list[str]) -> "Local | Slurm":
    letters = {job_id[:1] for job_id in job_ids}
    if letters >= {"q", "s"}:
        raise QueueError("give the jobs of your own queue and those of Slurm to separate commands")
    if to == "slurm" or (not to and "s" in letters):
        from charmlike.jobs.slurm import Slurm

        return Slurm()
    return Local()


def submit(argv: list[str]) -> None:
    """Queue a job and print its id. It takes the options of `charmlike run`, and gets one core for each PE."""
    parser = _parser(submit, json_output=True)
    parser.usage = "charmlike submit [--to slurm] [--json] [+pN] [++timelimit S] [OPTIONS] SCRIPT [ARGUMENTS]"
    ours: list[str] = []
    theirs: list[str] = []
    words = iter(argv)
    for word in words:
        # After the script, these are the program's own.
        if word.partition("=")[0] in ("--to", "--json", "--help", "-h") and not _has_script(theirs):
            ours += [word, next(words, "")] if word == "--to" else [word]
        else:
            theirs.append(word)
    options = parser.parse_args(["--help"] if theirs == ["++help"] else ours)
    backend = _open(options.to, [])
    job_id = backend.submit(theirs)
    print(json.dumps(listing.describe(backend.store, backend.store.job(job_id), {})) if options.json else job_id)


def _has_script(words: list[str]) -> bool:
    return parse([*words, "-m", "?"]).command[:2] != ["-m", "?"]


def queue(argv: list[str]) -> None:
    """List the waiting and running jobs. See also `charmlike queue configure`, `export` and `replay`."""
    parser = _parser(queue, json_output=True)
    parser.add_argument("-a", "--all", action="store_true", help="every job, the finished ones too")
    options = parser.parse_args(argv)
    backend = _open(options.to, [])
    backend.refresh()
    jobs = backend.store.jobs(tuple(JobState) if options.all else UNFINISHED)
    facts, details = backend.overview(jobs)
    if options.json:
        print(json.dumps(facts | {"jobs": [listing.describe(backend.store, j, details.get(j.id, {})) for j in jobs]}))
    else:
        print("\n".join(listing.lines(backend.store, facts, jobs, details, everything=options.all)))


def cancel(argv: list[str]) -> None:
    """Cancel jobs, and wait until they have gone. A running one gets SIGTERM and a grace period."""
    parser = _parser(cancel, json_output=False)
    parser.add_argument("jobs", nargs="*", metavar="JOB")
    parser.add_argument("-a", "--all", action="store_true", help="every waiting and running job")
    options = parser.parse_args(argv)
    if options.all == bool(options.jobs):
        parser.error("name some jobs, or say --all")
    backend = _open(options.to, options.jobs)
    jobs = [backend.store.job(job_id) for job_id in options.jobs] or backend.store.jobs()
    for job in jobs:
        if job.finished:
            print(f"charmlike cancel: job {job.id} had already ended ({job.state})", file=sys.stderr)
    if unfinished := [job.id for job in jobs if not job.finished]:
        backend.cancel(unfinished)
    for job_id in unfinished:
        _final(backend, job_id)


def logs(argv: list[str]) -> None:
    """Print what a job has written to its standard output and error."""
    parser = _parser(logs, json_output=False)
    parser.add_argument("job", metavar="JOB")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    options = parser.parse_args(argv)
    backend, shown = _open(options.to, [options.job]), 0
    for job in _watch(backend, options.job):
        try:
            with open(backend.store.file(job.id, "out"), "rb") as output:
                output.seek(shown)
                shutil.copyfileobj(output, sys.stdout.buffer)
                sys.stdout.buffer.flush()
                shown = output.tell()
        except FileNotFoundError:
            if job.finished or not options.follow:
                print(f"charmlike logs: job {job.id} has not started; it is {job.state}", file=sys.stderr)
        if not options.follow:
            break


def wait(argv: list[str]) -> int:
    """Wait for jobs to end, and exit with the status of the first that did not succeed."""
    parser = _parser(wait, json_output=True)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="by default all, but a past failure counts only once")
    options = parser.parse_args(argv)
    backend = _open(options.to, options.jobs)
    store = backend.store
    jobs = [_final(backend, job.id) for job in list(map(store.job, options.jobs)) or store.jobs_to_wait_for()]
    store.note_waited_for(jobs)
    if options.json:
        print(json.dumps([listing.describe(backend.store, job, {}) for job in jobs]))
    for job in jobs:
        if job.status and not options.json:
            news = f"job {job.id}: {job.state}, status {job.status}" + (f": {job.reason}" if job.reason else "")
            print(f"charmlike wait: {printable(news)}", file=sys.stderr)
    return next((job.status for job in jobs if job.status), 0)


def _watch(backend: "Local | Slurm", job_id: str) -> Iterator[Job]:
    """The job again and again, until it has finished."""
    if not backend.store.job(job_id).finished:
        backend.refresh()
    while not (job := backend.store.job(job_id)).finished:
        yield job
        time.sleep(backend.poll_seconds)
        backend.refresh()
    yield job


def _final(backend: "Local | Slurm", job_id: str) -> Job:
    """Say, once each, what keeps the job waiting that no other job's end will cure."""
    told: set[str] = set()
    for job in _watch(backend, job_id):
        if job.state == JobState.WAITING and (obstacle := backend.obstacle(job)) and obstacle not in told:
            told.add(obstacle)
            print(f"charmlike: job {job.id} waits: {printable(obstacle)}", file=sys.stderr)
    return job


def viewer_source(job_id: str) -> str:
    """For the viewers: the monitor's own id for a job that runs on this host, or else the job's recording."""
    from charmlike.viz import ProfileError

    try:
        return _source(job_id)
    except (QueueError, sqlite3.Error) as error:
        raise ProfileError(error) from None


def _source(job_id: str) -> str:
    backend, deadline = _open(None, [job_id]), time.monotonic() + _TIME_TO_START
    for job in _watch(backend, job_id):
        reading = gauge.read(backend.store.file(job.id, "gauge"))
        if job.state in UNDER_WAY and reading.get("host") == os.uname().nodename:
            return str(reading["job"])
        if reading or job.state == JobState.WAITING or time.monotonic() > deadline:
            break
    with suppress(FileNotFoundError):
        if os.path.getsize(recording := backend.store.file(job.id, "profile")):
            return recording
    raise QueueError(f"job {job.id} has no profile; it is {job.state}")
