"""A frame is what happened in a range of time, as sparse tables. Merging is addition, so it is exact in any order."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from charmlike.viz.job import TICK_MS, JobInfo
from charmlike.viz.tables import Accumulator

Table = NDArray[np.int64]
Windows = dict[int, dict[str, Any]]  # by second of the job, each filter's state
MergeStates = Callable[[str, Any, Any], Any]

IDLE, OVERHEAD, UNKNOWN, OTHER = range(4)  # as in a profile page; from OTHER on, an activity is work
MAX_NAMES = 4096
MAX_MARKS = 1024  # in a frame; the latest are kept
MAX_WINDOWS = 64  # likewise
MAX_ROUNDS = 128  # of a frame's marks
COARSEN = 4  # every scale is a power of this, so that slots nest
TIMELESS = COARSEN**20  # the scale at which a whole run is one slot
LONGEST_RUNNING = 32


class Schema(NamedTuple):
    columns: tuple[str, ...]
    rules: str  # see Accumulator


SCHEMAS = {
    "profile": Schema(("name", "slot", "micros"), "kt+"),
    "rows": Schema(("name", "row", "slot", "micros"), "kkt+"),
    "calls": Schema(("name", "slot", "calls"), "kt+"),
    "grains": Schema(("name", "slot", "bucket", "spans"), "ktk+"),
    "traffic": Schema(("source", "target", "messages", "bytes"), "kk++"),
    # Changes rather than levels, so that they add up like everything else. "starved" is time without a core.
    "gauges": Schema(("row", "slot", "queued", "kibibytes", "starved"), "kt+++"),
    "phases": Schema(("name", "slot", "micros", "calls"), "kt++"),
    "counters": Schema(("name", "slot", "samples", "sum", "least", "greatest"), "kt+f<>"),
    "running": Schema(("pe", "at", "name", "since"), "k@=="),
    "cost": Schema(("slot", "micros", "bytes"), "t++"),
}


class Names(list[str]):
    """The names of activities, phases and counters. Tables hold indices into it."""

    def __init__(self) -> None:
        super().__init__(["idle", "overhead", "unknown", "other"])
        self._ids = {name: number for number, name in enumerate(self)}

    def id(self, name: str) -> int:
        if name not in self._ids:
            if len(self) == MAX_NAMES:
                return OTHER
            self._ids[name] = len(self)
            self.append(name)
        return self._ids[name]


@dataclass(slots=True)
class Frame:
    """Once handed on, a frame is shared and must not be changed. Frames may overlap in time: late data adds."""

    names: Names
    start: int  # milliseconds since the job began
    end: int
    scale: int = 1  # above 1 the frame is coarse: each slot is this many times its finest width
    tables: dict[str, Table] = field(default_factory=dict)  # only those with rows
    marks: list[dict[str, Any]] = field(default_factory=list)  # each has "ms", "pe", "kind" and "facts"
    windows: Windows = field(default_factory=dict)

    def table(self, name: str) -> Table:
        return gather([self], name)

    @property
    def nbytes(self) -> int:
        """About what it takes in memory."""
        extras = 12 * len(json.dumps([self.marks, self.windows])) if self.marks or self.windows else 0
        return 600 + extras + sum(200 + table.nbytes for table in self.tables.values())


def gather(frames: Iterable[Frame], name: str) -> Table:
    """One table's rows from all the frames, not combined."""
    parts = [frame.tables[name] for frame in frames if name in frame.tables]
    return np.concatenate(parts) if parts else np.empty((0, len(SCHEMAS[name].columns)), np.int64)


def merge(frames: Sequence[Frame], scale: int = 1, merge_states: MergeStates | None = None) -> Frame:
    """The sum of frames that share their Names, at `scale` or the coarsest of theirs.

    Inside the tree, `merge_states` combines filters' states. Past the root states are whole, and the later wins.
    """
    scale = max(scale, *(frame.scale for frame in frames))
    if len(frames) == 1 and frames[0].scale == scale:
        return frames[0]
    merged = Frame(frames[0].names, min(frame.start for frame in frames), max(frame.end for frame in frames), scale)
    sums: dict[str, Accumulator] = {}
    for frame in frames:
        for name, table in frame.tables.items():
            if name not in sums:
                sums[name] = Accumulator(SCHEMAS[name].rules)
            sums[name].extend(table, scale // frame.scale)
        merged.marks += frame.marks
        add_windows(merged.windows, frame.windows, merge_states)
    merged.tables = {name: rows.take() for name, rows in sums.items()}
    merged.marks = thinned(merged.marks, MAX_ROUNDS)
    return merged


def thinned(marks: list[dict[str, Any]], most_rounds: int) -> list[dict[str, Any]]:
    """In order. Of too many balancing rounds there stay the last, and in each stretch of time the one that did most."""
    marks = sorted(marks, key=lambda mark: mark["ms"])
    rounds = [mark for mark in marks if mark["kind"] == "balance"]
    if len(rounds) > most_rounds:
        width = 1 << ((rounds[-1]["ms"] - rounds[0]["ms"]) // (most_rounds - 3)).bit_length()
        chiefs = {mark["ms"] // width: id(mark) for mark in sorted(rounds, key=_effect)}
        kept = {*chiefs.values(), id(rounds[-1])}
        marks = [mark for mark in marks if mark["kind"] != "balance" or id(mark) in kept]
    return marks[-MAX_MARKS:]


def _effect(mark: dict[str, Any]) -> tuple[bool, float]:
    match mark["facts"]:
        case {"moves": int(moves), "before": float(before), "after": float(after)} if before:
            return moves > 0, 1 - after / before
    return False, 0


def add_windows(held: Windows, new: Windows, merge_states: MergeStates | None) -> None:
    for second, states in new.items():
        window = held[second] = dict(held.get(second, {}))
        for name, state in states.items():
            window[name] = merge_states(name, window[name], state) if merge_states and name in window else state
    if len(held) > MAX_WINDOWS:
        for second in sorted(held)[:-MAX_WINDOWS]:
            del held[second]


def crop(job: JobInfo, frame: Frame, since: int) -> Frame:
    """Without the slots that end before `since`, rounded down to a slot of the PEs' rows."""
    step = job.slot_ms["rows"] * frame.scale
    start = since // step * step
    if start <= frame.start:
        return frame
    tables = dict(frame.tables)
    for name in tables.keys() & job.slot_ms:
        slots = tables[name][:, SCHEMAS[name].columns.index("slot")]
        tables[name] = tables[name][slots >= start // (job.slot_ms[name] * frame.scale)]
    return replace(frame, start=start, tables={name: table for name, table in tables.items() if len(table)})


def worth_showing(job: JobInfo, running: Table) -> Table:
    """Every PE's row of the "running" table; in a job whose PEs share rows, those longest in one method."""
    if job.pes_per_row == 1 or not len(running):
        return running
    _, at, name, _ = running.T
    working = running[(at >= at.max() - 2 * TICK_MS) & (name >= OTHER)]
    shown: Table = working[np.sort(np.argsort(working[:, 3], kind="stable")[:LONGEST_RUNNING])]
    return shown
