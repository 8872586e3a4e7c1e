"""Sums over a stretch of a run."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from charmlike.viz.frame import IDLE, OTHER, OVERHEAD, SCHEMAS, Frame, Names, Table, Windows, add_windows, gather
from charmlike.viz.job import JobInfo
from charmlike.viz.wire import GRAIN_BUCKETS

Floats = NDArray[np.float64]


class Method(NamedTuple):
    name: str
    calls: int
    stretches: int  # that have ended: a coroutine has one more for each time that it resumes
    seconds: float
    share: float  # of all PEs' time
    median: float | None  # seconds that it runs at a stretch, to within 7%
    p99: float | None


def sums(keys: Table, values: Table, length: int) -> Floats:
    return np.bincount(keys, values, length).astype(np.float64)


def ratio(part: Any, whole: Any) -> Any:
    """Zero where there is no whole."""
    return part / (whole + (whole == 0))


class Period:
    def __init__(self, job: JobInfo, names: Names, frames: Sequence[Frame]) -> None:
        self.job, self.names, self.frames = job, names, frames
        self.start = min((frame.start for frame in frames), default=0)
        self.end = max((frame.end for frame in frames), default=0)
        self.seconds = (self.end - self.start) / 1000

    def total(self, table: str, column: str, length: int) -> Floats:
        """A column's sum for each value of the table's first key."""
        rows = gather(self.frames, table)
        return sums(rows[:, 0], rows[:, SCHEMAS[table].columns.index(column)], length)

    @cached_property
    def by_row(self) -> Floats:
        """Seconds by row and activity."""
        name, row, _, micros = gather(self.frames, "rows").T
        cells = sums(row * len(self.names) + name, micros, self.job.rows * len(self.names))
        return cells.reshape(self.job.rows, -1) / 1e6

    @cached_property
    def by_activity(self) -> Floats:
        seconds: Floats = self.by_row.sum(axis=0)
        return seconds

    @cached_property
    def activities(self) -> list[int]:
        """Idle, overhead, and every other that took time."""
        return [IDLE, OVERHEAD, *(int(name) for name in np.flatnonzero(self.by_activity) if name > OVERHEAD)]

    @cached_property
    def row_sizes(self) -> Table:
        """The number of PEs in each row, as a column."""
        return np.array([[len(self.job.pes_of(row))] for row in range(self.job.rows)])

    @property
    def per_pe(self) -> Floats:
        """The mean seconds of a row's PEs, by row and each of `activities`."""
        seconds: Floats = self.by_row[:, self.activities] / self.row_sizes
        return seconds

    @cached_property
    def shares(self) -> Floats:
        shares: Floats = ratio(self.by_activity, self.by_activity.sum())
        return shares

    @property
    def utilization(self) -> float:
        return float(self.shares[OTHER:].sum())

    @cached_property
    def busy(self) -> Floats:
        """Each row's share of time in methods."""
        busy: Floats = ratio(self.by_row[:, OTHER:].sum(axis=1), self.by_row.sum(axis=1))
        return busy

    @cached_property
    def calls(self) -> Floats:
        return self.total("calls", "calls", len(self.names))

    @cached_property
    def methods(self) -> list[Method]:
        """The heaviest first."""
        name, _, bucket, spans = gather(self.frames, "grains").T
        timed, place = np.unique(name, return_inverse=True)
        histograms = sums(place * GRAIN_BUCKETS + bucket, spans, len(timed) * GRAIN_BUCKETS).reshape(-1, GRAIN_BUCKETS)
        stretches = sums(name, spans, len(self.names))
        percentiles = dict(zip(timed, map(_percentiles, histograms), strict=True))
        methods = [
            Method(
                self.names[number],
                int(self.calls[number]),
                int(stretches[number]),
                float(self.by_activity[number]),
                float(self.shares[number]),
                *percentiles.get(number, (None, None)),
            )
            for number in np.flatnonzero(self.by_activity + self.calls)
            if number >= OTHER
        ]
        return sorted(methods, key=lambda method: -method.seconds)

    @cached_property
    def traffic(self) -> Table:
        """Messages and bytes, each by source and target."""
        source, target, *amounts = gather(self.frames, "traffic").T
        side = self.job.traffic_rows
        cells = np.zeros((2, side, side), np.int64)
        for matrix, amount in zip(cells, amounts, strict=True):
            np.add.at(matrix, (source, target), amount)
        return cells

    @cached_property
    def windows(self) -> Windows:
        windows: Windows = {}
        for frame in self.frames:
            add_windows(windows, frame.windows, None)
        return windows

    def spans(self, table: str) -> tuple[Table, Table, Table]:
        """A table's rows, and the milliseconds at which the slot of each begins and ends."""
        frames = [frame for frame in self.frames if table in frame.tables]
        facts = np.array([(frame.start, frame.end, frame.scale) for frame in frames], np.int64).reshape(-1, 3)
        start, end, scale = np.repeat(facts, [len(frame.tables[table]) for frame in frames], axis=0).T
        rows, width = gather(frames, table), scale * self.job.slot_ms[table]
        begins = rows[:, SCHEMAS[table].columns.index("slot")] * width
        return rows, np.maximum(begins, start), np.minimum(begins + width, end)


def _percentiles(spans: Floats) -> tuple[float | None, float | None]:
    below = spans.cumsum()
    if not below[-1]:
        return None, None
    doublings, steps = np.divmod(np.searchsorted(below, below[-1] * np.array([0.5, 0.99])), 16)
    median, p99 = (2.0**doublings * (1 + (steps + 0.5) / 16) / 1e9).tolist()
    return median, p99
