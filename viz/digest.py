"""What a viewer knows of a run: its history, its totals, and a summary of both."""

import json
import math
import os
from collections import deque
from collections.abc import Iterable
from typing import Any
from zlib import crc32

import numpy as np

from charmlike.viz import balance, client
from charmlike.viz.filters import Statistics
from charmlike.viz.findings import Running, State, find
from charmlike.viz.frame import IDLE, OTHER, OVERHEAD, SCHEMAS, TIMELESS, UNKNOWN, Frame, gather, merge, worth_showing
from charmlike.viz.history import LEVEL_BYTES, History
from charmlike.viz.job import JobInfo
from charmlike.viz.period import Period, ratio
from charmlike.viz.tables import Accumulator
from charmlike.viz.wire import Decoder, read_recording

RECENT_MS = 5000  # what a live summary judges
COLOURS = (
    *("#3b82f6", "#f59e0b", "#10b981", "#8b5cf6", "#ec4899", "#06b6d4"),
    *("#ef4444", "#84cc16", "#b45309", "#0f766e", "#f0abfc", "#3730a3"),
)
FIXED_COLOURS = {IDLE: "#e5e9f0", OVERHEAD: "#94a3b8", UNKNOWN: "#57534e"}


class Digest:
    def __init__(self, level_bytes: int = LEVEL_BYTES) -> None:
        self.decoder = Decoder()
        self.names = self.decoder.names
        self.history = History(level_bytes)
        self.live = True
        self.colours = dict(FIXED_COLOURS)  # by name id; one never changes
        self._totals = [Frame(self.names, 0, 0, TIMELESS)]
        self._recent: deque[Frame] = deque(maxlen=1000)
        self._latest: dict[int, list[float]] = {}  # of each counter: milliseconds, value

    @classmethod
    def of_file(cls, path: str | os.PathLike[str], level_bytes: int = LEVEL_BYTES) -> "Digest":
        digest = cls(level_bytes)
        digest.extend(read_recording(path, digest.decoder))
        digest.live = False
        return digest

    @classmethod
    def of_job(
        cls, job_id: str, ms: int = client.EVER, wait: float = 0, timeout: float = client.ANSWER_SECONDS
    ) -> "Digest":
        digest = cls()
        digest.extend(client.history(job_id, digest.decoder, ms, wait, timeout))
        return digest

    @property
    def job(self) -> JobInfo:
        return self.decoder.job

    def extend(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            self.add(frame)

    def add(self, frame: Frame) -> None:
        self.history.add(frame)
        self._totals.append(frame)
        if len(self._totals) > 16 or frame.scale > 1:
            self._totals = [merge(self._totals)]
        self._recent.append(frame)
        while self._recent and self._recent[0].end <= self.history.end - RECENT_MS:
            self._recent.popleft()
        if "profile" in frame.tables and not self.colours.keys() >= set(frame.tables["profile"][:, 0].tolist()):
            self._choose_colours()
        if "counters" in frame.tables:
            table = frame.tables["counters"]
            columns = (table[:, 0], table[:, 1] * frame.scale, table[:, 2], table[:, 3].view(np.float64))
            for name, ms, samples, total in zip(*(column.tolist() for column in columns), strict=True):
                if name not in self._latest or ms >= self._latest[name][0]:
                    self._latest[name] = [ms, total / samples]

    def totals(self) -> Period:
        self._totals = [merge(self._totals)]
        return Period(self.job, self.names, self._totals)

    def whole(self) -> Period:
        return Period(self.job, self.names, self.history.frames())

    def running(self) -> list[Running]:
        latest = Accumulator(SCHEMAS["running"].rules)
        latest.extend(gather(self._totals, "running"))
        rows = worth_showing(self.job, latest.take()).tolist()
        return [
            Running(pe, self.names[name], max(at - since, 0) / 1000, name >= OTHER)
            for pe, at, name, since in rows
            if self.job.pes_per_row == 1 or at >= self.history.end - 1000
        ]

    def summary(self) -> dict[str, Any]:
        """Totals are of the whole run. While the job is live, findings and rates are of its last seconds."""
        job, totals = self.job, self.totals()
        judged = Period(job, self.names, list(self._recent)) if self.live else self.whole()
        rounds, (chares, chares_seconds) = balance.rounds(totals), balance.heaviest(judged)
        state = State(self.running(), totals.total("gauges", "queued", job.rows).clip(0), rounds, chares)
        messages, nbytes = judged.traffic.sum(axis=(1, 2)).tolist()
        phase_seconds = totals.total("phases", "micros", len(self.names)) / 1e6
        phase_calls = totals.total("phases", "calls", len(self.names))
        activities = [self.names[number] for number in totals.activities]
        _, cost_micros, cost_bytes = gather(judged.frames, "cost").sum(axis=0).tolist()
        return {
            "job": job.id,
            "command": job.command,
            "started": self.decoder.started,
            "live": self.live,
            "complete": self.decoder.ended and not self.live,
            "pes": job.pes,
            "hosts": len(job.hosts),
            "cores": job.cores,
            "seconds": totals.seconds,
            "utilization": totals.utilization,
            "pes_per_row": job.pes_per_row,
            "per_pe": [dict(zip(activities, row, strict=True)) for row in totals.per_pe.round(6).tolist()],
            "methods": [method._asdict() for method in totals.methods],
            "findings": [finding._asdict() for finding in find(judged, state)],
            "running": [each._asdict() for each in state.running],
            "queued": state.queued.astype(int).tolist(),
            "memory": (1024 * totals.total("gauges", "kibibytes", job.rows)).astype(int).tolist(),
            "recent": {
                "seconds": judged.seconds,
                "utilization": judged.utilization,
                "overhead": float(judged.shares[OVERHEAD]),
                "idle": float(judged.shares[IDLE]),
                "busy": judged.busy.round(4).tolist(),
                "calls_per_second": ratio(float(judged.calls.sum()), judged.seconds),
                "messages_per_second": ratio(messages, judged.seconds),
                "bytes_per_second": ratio(nbytes, judged.seconds),
            },
            "traffic": {
                "pes_per_row": job.pes_per_traffic_row,
                "messages": totals.traffic[0].tolist(),
                "bytes": totals.traffic[1].tolist(),
            },
            "phases": {
                self.names[number]: {"calls": int(phase_calls[number]), "seconds": float(phase_seconds[number])}
                for number in np.flatnonzero(phase_seconds + phase_calls)
            },
            "counters": {self.names[name]: finite(value) for name, (_, value) in self._latest.items()},
            "balancing": balance.summary(rounds),
            "chares": [chare._asdict() for chare in chares],
            "chares_seconds": chares_seconds,
            "checkpoints": [checkpoint._asdict() for checkpoint in balance.checkpoints(totals)[-100:]],
            "marks": strict(totals.frames[0].marks),
            "filters": strict(_last_whole_second(totals)),
            "monitor": {
                "cores": ratio(cost_micros / 1e6, judged.seconds),
                "bytes_per_second": ratio(cost_bytes, judged.seconds),
                "profile_bytes": self.decoder.offset,
            },
        }

    def _choose_colours(self) -> None:
        """A name prefers the same colour in every run, but not one that a heavy method has taken."""
        seconds = Period(self.job, self.names, self._totals).total("profile", "micros", len(self.names))
        taken = dict.fromkeys(COLOURS, 0.0)
        for name in sorted(
            np.flatnonzero(seconds).tolist(), key=lambda name: (name not in self.colours, -seconds[name])
        ):
            if name not in self.colours:
                first = crc32(self.names[name].encode(errors="replace")) % 6
                self.colours[name] = min(COLOURS[first:6] + COLOURS[:first] + COLOURS[6:], key=taken.__getitem__)
            if name >= OTHER:
                taken[self.colours[name]] += seconds[name]


def finite(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return value if math.isfinite(value) else None


def strict(value: Any) -> Any:
    """With NaN and the infinities as text."""
    return json.loads(json.dumps(value), parse_constant=str)


def _last_whole_second(totals: Period) -> dict[str, Any]:
    """The filters' states. The very last second is a stub at the job's end, and may lack late hosts before it."""
    seconds = sorted(totals.windows)
    if not seconds:
        return {}
    second = seconds[-2:][0]
    states = totals.windows[second]
    return states | {"second": second, "statistics": Statistics.result(states.get("statistics"))}
