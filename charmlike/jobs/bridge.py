"""The bridge: all that a scheduler can do with the machine. It decides nothing."""

import fcntl
import json
import math
import os
import select
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from charmlike.jobs import bell, machine
from charmlike.jobs.model import (
    IN_USE,
    UNDER_WAY,
    UNFINISHED,
    Cores,
    Host,
    Job,
    JobState,
    Partition,
    PartitionState,
    QueueError,
)
from charmlike.jobs.request import Request
from charmlike.jobs.store import Store, private_file
from charmlike.launch.outcome import FAILED, status_after

CANCEL = 0  # to a shepherd, in place of a signal's number
CANCELLED = status_after(signal.SIGTERM)


class InChargeError(QueueError):
    """Another scheduler is in charge of the queue."""


class Bridge:
    """Many processes may have one for the same folder. A refused call raises QueueError and changes nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.store = Store(folder)
        self._bell: int | None = None
        if not self.store.settings().hosts:
            self.survey()

    # The machine

    def machine(self) -> list[Host]:
        taken = set(self.store.execute("SELECT host, core FROM taken"))
        hosts = []
        for name, text, fault in self.store.execute("SELECT * FROM hosts ORDER BY rowid").fetchall():
            nodes = json.loads(text)
            free = [[core for core in node if not fault and (name, core) not in taken] for node in nodes]
            hosts.append(Host(name, nodes, free, fault))
        return hosts

    def survey(self, hosts: Sequence[str] | None = None) -> None:
        """Ask these hosts, or all, for their cores, and mark each up or down."""
        settings = self.store.settings()
        listed = {host["name"]: host["cpus"] for host in settings.hosts} or {machine.LOCAL: None}
        if settings.hosts:
            from charmlike.jobs import remote

            answers = remote.survey(settings, hosts)
        else:
            answers = {machine.LOCAL: machine.local_nodes()}
        with self.store.transaction():
            if self.store.settings() != settings:  # whoever changed them surveys too
                return
            known = {host.name: host for host in self.machine()}
            for name in known.keys() - listed.keys():
                self.store.execute("DELETE FROM hosts WHERE name = ?", [name])
            for name in filter(answers.__contains__, listed):
                if isinstance(answer := answers[name], str):
                    nodes, fault = known[name].nodes if name in known else [], answer
                else:
                    nodes, fault = _at_most(answer, listed[name], settings.cores), None
                change = "INSERT INTO hosts VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE SET nodes = ?, fault = ?"
                self.store.execute(change, [name, *[json.dumps(nodes), fault] * 2])

    # Partitions

    def partitions(self) -> list[Partition]:
        """Those that hold cores."""
        rows = self.store.execute("SELECT * FROM partitions WHERE id IN (SELECT part FROM taken)")
        return [Partition(number, PartitionState(state), json.loads(cores)) for number, state, cores in rows]

    def partition(self, partition: int) -> Partition:
        for _, state, cores in self.store.execute("SELECT * FROM partitions WHERE id = ?", [partition]).fetchall():
            return Partition(partition, PartitionState(state), json.loads(cores))
        raise QueueError(f"there is no partition {partition}")

    def create_partition(self, cores: Cores) -> int:
        """Set free cores aside. The partition is CONFIGURING."""
        cores = {host: sorted(chosen) for host, chosen in cores.items() if chosen}
        if not cores:
            raise QueueError("a partition needs at least one core")
        with self.store.transaction():
            free = {(host.name, core) for host in self.machine() for node in host.free for core in node}
            row = [PartitionState.CONFIGURING, json.dumps(cores)]
            partition = self.store.execute("INSERT INTO partitions VALUES (NULL, ?, ?)", row).lastrowid or 0
            for host, core in [(name, core) for name in cores for core in cores[name]]:
                if (host, core) not in free:
                    raise QueueError(f"core {core} of {host} is not free")
                free.remove((host, core))
                self.store.execute("INSERT INTO taken VALUES (?, ?, ?)", [host, core, partition])
        return partition

    def boot_partition(self, partition: int) -> bool:
        """Make it READY if its hosts answer and still have its cores. If not, it is in ERROR and they are down."""
        cores = self.partition(partition).cores
        self.survey(list(cores))
        usable = {host.name: set().union(*host.nodes) for host in self.machine() if host.up}
        ready = all(usable.get(host, set()).issuperset(cores[host]) for host in cores)
        self._move(partition, [PartitionState.CONFIGURING], PartitionState.READY if ready else PartitionState.ERROR)
        return ready

    def free_partition(self, partition: int) -> None:
        """Give its cores back. If it is BUSY, its job is cancelled, and it is DEALLOCATING until that has gone."""
        with self.store.transaction():
            if self.partition(partition).state not in IN_USE:
                self._move(partition, list(PartitionState), PartitionState.FREE)
                return
            self._move(partition, IN_USE, PartitionState.DEALLOCATING)
            self.cancel_job(next(job.id for job in self.jobs(UNDER_WAY) if job.partition == partition))

    def _move(self, partition: int, before: Sequence[PartitionState], after: PartitionState) -> None:
        if not self.store.move_partition(partition, before, after):
            raise QueueError(f"partition {partition} is {self.partition(partition).state}, so cannot become {after}")

    # Jobs

    def jobs(self, states: Sequence[JobState] = UNFINISHED) -> list[Job]:
        """Oldest first."""
        return self.store.jobs(states)

    def job(self, job_id: str) -> Job:
        return self.store.job(job_id)

    def add_job(self, arguments: Sequence[str]) -> str:
        """Accept `charmlike run ARGUMENTS`, with this process's folder and environment. The job is WAITING."""
        request, hosts = Request.of(arguments), self.machine()
        if request.cores > (cores := sum(host.cores for host in hosts)):
            unseen = "".join(f"; {host.name} has never answered ({host.fault})" for host in hosts if not host.cores)
            raise QueueError(f"the job can never run: it needs {request.cores} cores and the queue has {cores}{unseen}")
        job_id = self.store.add(request)
        bell.tell_scheduler(self.store.folder)
        return job_id

    def start_job(self, job_id: str, partition: int) -> bool:
        """Run it on a READY partition, which is BUSY until the job ends. False if the job no longer waits."""
        with self.store.transaction():
            job = self.job(job_id)
            if job.state != JobState.WAITING:
                return False
            if job.cores != (cores := sum(map(len, self.partition(partition).cores.values()))):
                raise QueueError(f"job {job.id} needs {job.cores} cores, but partition {partition} has {cores}")
            self._move(partition, [PartitionState.READY], PartitionState.BUSY)
            self.store.move(job.id, [JobState.WAITING], JobState.STARTING, part=partition, started=time.time())
            # From before the commit until the job's end is on record, somebody listens here: see `recover`.
            control = bell.listen(self.store.file(job.id, "bell"))
        try:
            bell.spawn("shepherd", self.store.folder, job.id, stdin=control)
        finally:
            os.close(control)
        return True

    def signal_job(self, job_id: str, number: int) -> None:
        """Send a signal to each of its PEs."""
        job = self.job(job_id)
        if number not in signal.valid_signals():
            raise QueueError(f"{number} is not a signal")
        if job.state not in UNDER_WAY or not bell.ring(self.store.file(job.id, "bell"), bytes([number])):
            raise QueueError(f"job {job.id} is not running")

    def cancel_job(self, job_id: str) -> None:
        """One that runs gets SIGTERM and the grace period, and is CANCELLED when its processes have gone."""
        unstarted = [JobState.WAITING, JobState.STARTING]
        if self.store.move(job_id, unstarted, JobState.CANCELLED, status=CANCELLED, started=None, reason=None):
            bell.tell_scheduler(self.store.folder)
        else:
            bell.ring(self.store.file(self.job(job_id).id, "bell"), bytes([CANCEL]))

    def recover(self) -> bool:
        """Settle the jobs whose shepherds have died, and return whether there were any."""
        unborn = f"its shepherd died before starting it; see {self.store.path(bell.LOG)}"
        lost = "its shepherd was killed, or the machine went down"
        with self.store.transaction():
            orphans = [job.id for job in self.jobs(UNDER_WAY) if not bell.ring(self.store.file(job.id, "bell"))]
            for job_id in orphans:
                self.store.move(job_id, [JobState.STARTING], JobState.WAITING, part=None, started=None, reason=unborn)
                self.store.move(job_id, UNDER_WAY, JobState.FAILED, status=FAILED, reason=lost)
        return bool(orphans)

    # Being the scheduler

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        """Be the queue's one scheduler. What an earlier one left half done is undone; its running jobs carry on."""
        with open(self.store.path("scheduler.lock"), "w", opener=private_file) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InChargeError(f"another scheduler is in charge of {self.store.folder}") from None
            self.store.set_note("scheduler", os.getpid())
            self._bell = bell.listen(self.store.path(bell.SCHEDULER))
            try:
                self.recover()
                for partition in self.partitions():
                    if partition.state not in IN_USE:
                        self.free_partition(partition.id)
                yield
            finally:
                os.close(self._bell)
                self._bell = None

    def wait(self, timeout: float = math.inf) -> None:
        """Sleep until a job is added, cancelled or ends."""
        if self._bell is None:
            raise QueueError("only the scheduler can wait: call this inside `with bridge.in_charge():`")
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self._bell], [], [], min(left, 1))[0] or self.recover():
                break
        with suppress(BlockingIOError):
            os.read(self._bell, 1 << 16)


def _at_most(nodes: list[list[int]], *limits: int | None) -> list[list[int]]:
    kept = set(sorted(core for node in nodes for core in node)[: min(filter(None, limits), default=None)])
    return [part for node in nodes if (part := [core for core in node if core in kept])]
