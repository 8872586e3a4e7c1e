"""Slurm as the scheduler, as the commands see it. A job's id is `s` and Slurm's number for it."""

import math
import os
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from charmlike.jobs.bridge import CANCELLED
from charmlike.jobs.model import UNFINISHED, Job, JobState, QueueError
from charmlike.jobs.request import Request
from charmlike.jobs.store import Store
from charmlike.launch.outcome import FAILED, OUT_OF_TIME

# Slurm forgets a job minutes after its end, unless it keeps accounts, so the script leaves the facts in a file.
_SCRIPT = """\
#!/bin/sh
job={jobs}/s$SLURM_JOB_ID
export CHARMLIKE_GAUGE="$job.gauge"
rm -f "$job.end" "$job.gauge"  # a cluster that is set up afresh uses its numbers again
started=$(date +%s.%N)
trap : TERM
{launcher} ++record "$job.profile" {arguments}
status=$?
echo 1 $status $started $(date +%s.%N) > "$job.end"
exit $status
"""
_WAITING = {"PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"}
_ENDED = {
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
    "PREEMPTED",
}


class Slurm:
    poll_seconds = 1.0

    def __init__(self) -> None:
        self.store = Store(prefix="s")
        self._details: dict[str, dict[str, Any]] = {}

    def submit(self, arguments: Sequence[str]) -> str:
        request, jobs = Request.of(arguments), self.store.path("jobs")
        name = os.path.basename(request.command[request.command[0] == "-m"])
        command = ["sbatch", "--parsable", "--no-requeue", "--export=ALL", f"--ntasks={request.cores}"]
        command += [f"--job-name={name}", f"--output={jobs.replace('%', '%%')}/s%j.out"]
        limit = []
        if request.limit < math.inf:  # Slurm counts whole minutes; the launcher keeps the exact limit
            command.append(f"--time={math.ceil((request.limit + 10) / 60)}")
            limit = ["++timelimit", repr(request.limit)]
        launcher = shlex.join(request._replace(arguments=[]).launcher(*limit))
        script = _SCRIPT.format(jobs=shlex.quote(jobs), launcher=launcher, arguments=shlex.join(request.arguments))
        _call([*command, "--test-only"], script)  # by default Slurm would keep a job that can never fit
        environment = request.gauged_environment()
        environment.pop("SBATCH_ARRAY_INX", None)  # it would make many jobs of this one
        number = _call(command, script, environment).strip().partition(";")[0]
        return self.store.add(request, int(number))

    def cancel(self, job_ids: Sequence[str]) -> None:
        _call(["scancel", "--quiet", *(str(self.store.number(job_id)) for job_id in job_ids)])

    def refresh(self) -> None:
        """Bring the records up to date with Slurm."""
        if not (jobs := self.store.jobs()):
            return
        # Options in the user's SQUEUE_* variables would hide jobs, which would then pass for lost.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        command = ["squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i|%T|%S|%N|%r"]
        lines = _call(command, None, environment | {"SLURM_TIME_FORMAT": "%s"}).splitlines()
        known = {f"s{number}": rest for number, *rest in (line.split("|", 4) for line in lines)}
        with self.store.transaction():
            for job in jobs:
                self._update(job, *known.get(job.id, ["", "", "", ""]))

    def _update(self, job: Job, state: str, start: str, hosts: str, reason: str) -> None:
        started = float(start) if start.isdigit() else None
        if state in _WAITING:
            self._details[job.id] = {"expected_start": started, "reason": None if reason == "None" else reason}
        elif state and state not in _ENDED:
            self._details[job.id] = {"hosts": hosts}
            after = JobState.STOPPING if state == "COMPLETING" else JobState.RUNNING
            self.store.move(job.id, UNFINISHED, after, started=started)
        else:
            self._finish(job, state)

    def _finish(self, job: Job, state: str) -> None:
        status, times = FAILED, {}
        reason: str | None = f"Slurm says {state}" if state else "Slurm no longer knows it, and it left no status"
        with suppress(FileNotFoundError, ValueError), open(self.store.file(job.id, "end")) as file:
            _, code, started, ended = file.read().split()
            status, times = int(code), {"started": float(started), "ended": float(ended)}
            reason = None if state in ("", "COMPLETED", "FAILED") else reason
        if state == "COMPLETED":  # a shared file system may be slow to show the file
            status, reason = 0, None
        if state == "CANCELLED":
            after, status = JobState.CANCELLED, CANCELLED
        elif state == "TIMEOUT" or (status == OUT_OF_TIME and job.limit < math.inf):
            after, status = JobState.TIMEOUT, OUT_OF_TIME
        else:
            after = JobState.FAILED if status else JobState.COMPLETED
        self.store.move(job.id, UNFINISHED, after, status=status, reason=reason, **times)

    def obstacle(self, job: Job) -> str | None:
        reason = self._details.get(job.id, {}).get("reason")
        return None if reason in (None, "Priority", "Resources") else f"Slurm says {reason}"

    def overview(self, jobs: list[Job]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """Facts about the queue, and about some of the jobs."""
        return {}, self._details


def _call(command: list[str], script: str | None = None, environment: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            command, input=script or "", env=environment, capture_output=True, errors="surrogateescape"
        )
    except FileNotFoundError:
        raise QueueError(f"there is no {command[0]} on the PATH; is this a Slurm cluster's login node?") from None
    if done.returncode:
        raise QueueError(f"Slurm refuses: {' '.join(done.stderr.split())}")
    return done.stdout
