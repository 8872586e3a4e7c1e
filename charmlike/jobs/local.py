"""The user's own queue, as the commands see it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from charmlike.jobs import bell, policies, scheduler, simulation
from charmlike.jobs.bridge import Bridge
from charmlike.jobs.model import IN_USE, UNFINISHED, Job, JobState, QueueError


class Local:
    poll_seconds = 0.05

    def __init__(self) -> None:
        self.bridge = Bridge()
        self.store = self.bridge.store
        self._refreshed = -1.0
        self._restarts = 0

    def submit(self, arguments: Sequence[str]) -> str:
        job_id = self.bridge.add_job(arguments)
        if not bell.tell_scheduler(self.store.folder, news=False):
            settings = self.store.settings()
            if not settings.hosts:  # on this machine a step takes less time than starting the scheduler
                with suppress(QueueError, OSError), self.bridge.in_charge():
                    scheduler.step(self.bridge, settings)
            bell.wake_scheduler(self.store.folder)
        return job_id

    def cancel(self, job_ids: Sequence[str]) -> None:
        with self.store.transaction():  # or the cores of the first would go to the last
            for job_id in job_ids:
                self.bridge.cancel_job(job_id)
        bell.tell_scheduler(self.store.folder)  # now that the change can be seen

    def refresh(self) -> None:
        """Bring a killed scheduler back."""
        if time.monotonic() - self._refreshed >= 1 and any(map(self.store.has, UNFINISHED)):
            self._refreshed = time.monotonic()
            running = bell.wake_scheduler(self.store.folder, news=self.bridge.recover())
            self._restarts = 0 if running else self._restarts + 1

    def obstacle(self, job: Job) -> str | None:
        if self._restarts > 5:
            return f"the scheduler does not stay up; see {self.store.path(bell.LOG)}"
        cores = sum(host.cores for host in self.bridge.machine() if host.up)
        return _shortage(job, cores) if job.cores > cores else job.reason

    def overview(self, jobs: list[Job]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """Facts about the queue, and about some of the jobs."""
        settings, hosts = self.store.settings(), self.bridge.machine()
        waiting, running = scheduler.eligible(jobs, hosts)
        placed = {each.id: each.cores for each in self.bridge.partitions() if each.state in IN_USE}
        cores = sum(host.cores for host in hosts if host.up)
        free = cores - sum(job.cores for job in running)
        details: dict[str, dict[str, Any]] = {job.id: {"hosts": placed.get(job.partition or 0)} for job in running}
        scheduler.use_import_path(settings)
        with suppress(QueueError):  # the scheduler reports a broken policy
            starts = simulation.forecast(policies.scheduling(settings.policy), time.time(), waiting, running, free)
            details |= {job_id: {"expected_start": start} for job_id, start in starts.items()}
        details |= {
            job.id: {"reason": _shortage(job, cores)}
            for job in jobs
            if job.cores > cores and job.state == JobState.WAITING
        }
        facts = {
            "policy": settings.policy,
            "allocation": settings.allocation,
            "grace": settings.grace,
            "cores": cores,
            "free": max(free, 0),
            "hosts": [{"name": host.name, "nodes": host.nodes, "up": host.up, "fault": host.fault} for host in hosts],
            "scheduler": self.store.note("scheduler") if bell.tell_scheduler(self.store.folder, news=False) else None,
            "problem": self.store.note("problem"),
        }
        return facts, details


def _shortage(job: Job, cores: int) -> str:
    return f"needs {job.cores} cores, and the hosts that are up have {cores}"
