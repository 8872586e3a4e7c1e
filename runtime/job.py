"""What a PE is told about its job, and what it tells whoever watches over it."""

from typing import NamedTuple, Protocol


class Layout(NamedTuple):
    """Where this PE stands in the job."""

    pe: int
    hosts: tuple[tuple[int, ...], ...]  # the PEs of each host
    cores: int  # usable on this host
    memory: int  # bytes usable on this host; all its PEs get the same figure

    @property
    def pes(self) -> int:
        return sum(map(len, self.hosts))

    @property
    def neighbours(self) -> tuple[int, ...]:
        """The PEs of this host, this one included."""
        return next(host for host in self.hosts if self.pe in host)


class Supervisor(Protocol):
    """Decides the job's outcome. Several PEs may report; a failure outranks an exit, and only the first is shown."""

    def exit(self, status: int) -> None:
        """The job is to end with this status."""

    def checkpointed(self, folder: str) -> None:
        """The job could be restarted from there."""

    def fail(self, report: str, error: bytes | None) -> None:
        """The job is to end in failure. `error` is the pickled exception, if there is one."""
