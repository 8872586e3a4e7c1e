"""A run as NumPy arrays, for scripts, notebooks and the running program itself."""

import os
from functools import cached_property
from html import escape
from typing import Any

import numpy as np

from charmlike.viz.digest import Digest
from charmlike.viz.frame import IDLE, OTHER, Table
from charmlike.viz.period import Floats, ratio, sums
from charmlike.viz.units import count, duration, printable

EXACT_BYTES = 128 << 20  # of a recording's tables are kept as they are; what came before them, coarser
MAX_CELLS = 1 << 24  # in an array over time; past that, bins are ten times wider
STARTING_SECONDS = 10


class Profile:
    """Times are in seconds. Past 256 PEs, what is given by PE is the mean of `pes_per_row` neighbours."""

    def __init__(self, digest: Digest) -> None:
        self._digest = digest
        self._period = period = digest.whole()
        self._ids = period.activities
        self.job = digest.job
        self.pes = digest.job.pes
        self.pes_per_row = digest.job.pes_per_row
        self.start = period.start / 1000
        self.seconds = period.seconds
        self.activities = [period.names[name] for name in self._ids]
        self.utilization = period.utilization
        self.busy = period.busy
        self.per_pe = period.per_pe
        self.shares = dict(zip(self.activities, period.shares[self._ids].tolist(), strict=True))
        self.methods = period.methods
        self.messages, self.bytes = period.traffic
        self.marks = [mark for frame in period.frames for mark in frame.marks]
        self.bin_seconds = self._bin_ms(1, len(self._ids)) / 1000
        self.pe_bin_seconds = self._bin_ms(digest.job.slot_ms["rows"], digest.job.rows) / 1000

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `charmlike report --json` prints."""
        return self._digest.summary()

    @cached_property
    def filters(self) -> dict[int, dict[str, Any]]:
        """Each filter's state, by second."""
        return {second: states for frame in self._period.frames for second, states in frame.windows.items()}

    @cached_property
    def times(self) -> Floats:
        """When each bin of `timeline` begins."""
        times: Floats = self.start + self.bin_seconds * np.arange(len(self.timeline))
        return times

    @cached_property
    def timeline(self) -> Floats:
        """The share of all PEs' time, by bin and activity."""
        rows, begins, ends = self._period.spans("profile")
        columns = np.zeros(len(self._period.names), np.int64)
        columns[self._ids] = range(len(self._ids))
        pes = self._spread(columns[rows[:, 0]], len(self._ids), rows[:, 2], begins, ends, self.bin_seconds)
        shares: Floats = pes / self.pes
        return shares

    @cached_property
    def pe_timeline(self) -> Floats:
        """The share of time in methods, by PE and bin of `pe_bin_seconds`."""
        rows, begins, ends = self._period.spans("rows")
        work = rows[:, 3] * (rows[:, 0] >= OTHER)
        pes = self._spread(rows[:, 1], len(self.busy), work, begins, ends, self.pe_bin_seconds)
        busy: Floats = pes.T / self._period.row_sizes
        return busy

    @cached_property
    def phases(self) -> dict[str, Floats]:
        """For each phase, the share of PEs inside it in each bin of `timeline`."""
        rows, begins, ends = self._period.spans("phases")
        phases = {}
        for name in np.unique(rows[:, 0]):
            own = rows[:, 0] == name
            inside = self._spread(0 * rows[own, 0], 1, rows[own, 2], begins[own], ends[own], self.bin_seconds)
            phases[self._period.names[name]] = inside[:, 0] / self.pes
        return phases

    @cached_property
    def counters(self) -> dict[str, Floats]:
        """For each counter, rows of (time, value). Values of several PEs in one millisecond are averaged."""
        rows, begins, _ = self._period.spans("counters")
        counters = {}
        for name in np.unique(rows[:, 0]):
            own = rows[:, 0] == name
            times, at = np.unique(begins[own], return_inverse=True)
            values = np.bincount(at, rows[own, 3].view(np.float64)) / np.bincount(at, rows[own, 2])
            counters[self._period.names[name]] = np.column_stack([times / 1000, values])
        return counters

    def _bin_ms(self, finest: int, columns: int) -> int:
        while (self._period.end - self._period.start) // finest * columns > MAX_CELLS:
            finest *= 10
        return finest

    def _spread(self, column: Table, columns: int, micros: Table, begins: Table, ends: Table, seconds: float) -> Floats:
        """PEs by bin and column. A slot that is wider than a bin is spread evenly over its bins."""
        width, span = round(seconds * 1000), self._period.end - self._period.start
        bins = max(-(-span // width), 1)
        first = np.minimum((begins - self._period.start) // width, bins - 1)
        last = np.maximum(-(-(ends - self._period.start) // width), first + 1)
        rate, cells = micros / (last - first), (bins + 1) * columns
        changes = sums(first * columns + column, rate, cells) - sums(last * columns + column, rate, cells)
        lengths = np.minimum(width, span - width * np.arange(bins))[:, None]
        spread: Floats = ratio(changes.reshape(-1, columns).cumsum(axis=0)[:-1].clip(0), 1000 * lengths)
        return spread

    def __repr__(self) -> str:
        return f"<Profile of {count(self.pes, 'PE')} over {duration(self.seconds)}, {self.utilization:.0%} busy>"

    def _repr_svg_(self) -> str:
        width, height = 720, 200
        stacked = sorted(range(1, len(self._ids)), key=lambda column: (self._ids[column] < OTHER, column))
        pieces = np.array_split(self.timeline[:, stacked], min(len(self.timeline), width // 2))
        tops = np.array([piece.mean(axis=0) for piece in pieces]).cumsum(axis=1)
        step = width / len(tops)
        shapes = [f'<rect width="{width}" height="{height}" fill="{self._digest.colours[IDLE]}"/>']
        colours = [self._digest.colours.get(self._ids[column], "gray") for column in stacked]
        for layer in reversed(range(len(stacked))):
            path = "".join(f"V{height * (1 - top):.1f}H{step * (x + 1):.1f}" for x, top in enumerate(tops[:, layer]))
            shapes.append(f'<path d="M0 {height}{path}V{height}z" fill="{colours[layer]}"/>')
        legend = sorted(zip(stacked, colours, strict=True), key=lambda each: -self.per_pe[:, each[0]].sum())
        for line, (column, colour) in enumerate(legend[:11]):
            name = self.activities[column]
            text = escape(f"{self.shares[name]:.0%} {printable(name)[:30]}")
            shapes.append(f'<rect x="{width + 12}" y="{18 * line}" width="10" height="10" fill="{colour}"/>')
            shapes.append(f'<text x="{width + 28}" y="{18 * line + 10}">{text}</text>')
        shapes.append(f'<text y="{height + 16}">{escape(repr(self)[1:-1])}</text>')
        size = f'width="{width + 250}" height="{height + 24}" font-family="sans-serif" font-size="12" fill="#7b8494"'
        return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(shapes)}</svg>'


def load(path: str | os.PathLike[str]) -> Profile:
    """Read a recording, up to its last whole frame. Raises ProfileError if it is damaged."""
    return Profile(Digest.of_file(path, EXACT_BYTES))


def recent(job_id: str, seconds: float = 1.0, late: float = 0.0) -> Profile:
    """About the last `seconds` of a running job, up to this moment. It needs no PE's help, so a PE may call it.

    The caller asked `late` seconds ago: a first call imports NumPy, which must not crowd out what was asked for.
    """
    if not 0 < seconds < 1e9:
        raise ValueError(f"seconds must be a positive number, not {seconds!r}")
    return Profile(Digest.of_job(job_id, max(round((seconds + late) * 1000), 1), STARTING_SECONDS))
