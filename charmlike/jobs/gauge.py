"""A job's utilization over the last second, in a small file: quick to read, also from a cluster's login node."""

import fcntl
import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from charmlike.viz.frame import Frame
    from charmlike.viz.job import JobInfo

_VERSION = 1
_SPAN_MS = 1000
_BYTES = 256  # each reading overwrites the whole of the last


class Gauge:
    """A sink for the job's monitor."""

    def __init__(self, job: "JobInfo") -> None:
        self._job = job
        self._frames: list[Frame] = []
        self._file = os.open(os.environ["CHARMLIKE_GAUGE"], os.O_WRONLY | os.O_CREAT, 0o600)
        self._ours = True
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # a job that the queued one has started, or a file system without locks
            self._ours = not isinstance(error, BlockingIOError)
        self._write(None)

    def add(self, frame: "Frame") -> None:
        from charmlike.viz.period import Period

        self._frames.append(frame)
        if frame.end - self._frames[0].start >= _SPAN_MS:
            self._write(Period(self._job, frame.names, self._frames).utilization)
            self._frames = []

    def close(self) -> None:
        os.close(self._file)

    def _write(self, utilization: float | None) -> None:
        if self._ours:
            reading = {"version": _VERSION, "host": os.uname().nodename, "job": self._job.id, "busy": utilization}
            os.pwrite(self._file, json.dumps(reading).encode().ljust(_BYTES), 0)


def read(path: str) -> dict[str, Any]:
    """Nothing until the job's monitor has started."""
    with suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
        if (reading := json.load(file))["version"] == _VERSION:
            return dict(reading)
    return {}
