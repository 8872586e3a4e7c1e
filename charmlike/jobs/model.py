"""What the bridge, the policies and the commands talk about."""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

Cores = dict[str, list[int]]  # by host


class QueueError(Exception):
    """The queue cannot do what it was asked to."""


class JobState(StrEnum):
    WAITING = "waiting"
    STARTING = "starting"  # has a partition, but none of the user's code has run
    RUNNING = "running"
    STOPPING = "stopping"  # in its grace period
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"


UNDER_WAY = (JobState.STARTING, JobState.RUNNING, JobState.STOPPING)
UNFINISHED = (JobState.WAITING, *UNDER_WAY)


class PartitionState(StrEnum):
    FREE = "free"
    CONFIGURING = "configuring"
    READY = "ready"
    BUSY = "busy"
    DEALLOCATING = "deallocating"  # freed, but its job has not gone yet
    ERROR = "error"


IN_USE = (PartitionState.BUSY, PartitionState.DEALLOCATING)


class Job(NamedTuple):
    """Times are in seconds: Unix time, or that of a simulated clock."""

    id: str
    cores: int
    limit: float = math.inf
    submitted: float = 0.0
    state: JobState = JobState.WAITING
    command: Sequence[str] = ()
    started: float | None = None
    ended: float | None = None
    status: int | None = None
    reason: str | None = None  # why it waits, or why it ended as it did
    partition: int | None = None

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED


class Host(NamedTuple):
    name: str
    nodes: list[list[int]]  # the cores of each NUMA node
    free: list[list[int]]  # those in no partition; none while the host is down
    fault: str | None = None  # why it is down

    @property
    def up(self) -> bool:
        return self.fault is None

    @property
    def cores(self) -> int:
        return sum(map(len, self.nodes))

    @property
    def free_cores(self) -> int:
        return sum(map(len, self.free))


class Partition(NamedTuple):
    id: int
    state: PartitionState
    cores: Cores


class Settings(NamedTuple):
    policy: str = "easy"
    allocation: str = "compact"
    import_path: Sequence[str] = ()  # where policies of the user's own are found
    hosts: Sequence[dict[str, Any]] = ()  # the fields of a node list's entries; none for this machine
    remote_shell: str | None = None
    cores: int | None = None  # the most to use on any host
    grace: float = 10.0
    folder: str = "/"  # in which the hosts were named; their ++setup may have paths relative to it
