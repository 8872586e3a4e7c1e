"""What is known of a monitored job, and how finely a job of its size is kept."""

from dataclasses import dataclass
from functools import cached_property

TICK_MS = 100  # between two readings of the pages
WINDOW_MS = 1000  # what a filter sees at once
MAX_ROWS = 256
MAX_TRAFFIC_ROWS = 64


@dataclass(frozen=True)
class JobInfo:
    id: str
    command: list[str]
    hosts: tuple[tuple[int, ...], ...]  # the PEs of each host
    cores: int  # usable on the first host

    @cached_property
    def pes(self) -> int:
        return sum(map(len, self.hosts))

    @cached_property
    def pes_per_row(self) -> int:
        """Past MAX_ROWS PEs, neighbours share a row, so that a frame's size stops growing with the job."""
        return -(-self.pes // MAX_ROWS)

    @cached_property
    def rows(self) -> int:
        return -(-self.pes // self.pes_per_row)

    @cached_property
    def pes_per_traffic_row(self) -> int:
        return -(-self.pes // MAX_TRAFFIC_ROWS)

    @cached_property
    def traffic_rows(self) -> int:
        return -(-self.pes // self.pes_per_traffic_row)

    @cached_property
    def slot_ms(self) -> dict[str, int]:
        """The finest time slot of each table that has one."""
        fine = dict.fromkeys(("profile", "phases", "counters"), 1)
        ticked = dict.fromkeys(("calls", "gauges", "cost"), TICK_MS)
        return fine | ticked | {"rows": 10 if self.pes <= 16 else TICK_MS, "grains": WINDOW_MS}

    def pes_of(self, row: int) -> range:
        return range(row * self.pes_per_row, min((row + 1) * self.pes_per_row, self.pes))

    def label(self, row: int) -> str:
        pes = self.pes_of(row)
        return f"PE {pes[0]}" if len(pes) == 1 else f"PEs {pes[0]}-{pes[-1]}"
