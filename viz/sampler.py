"""Turns the profile pages of one host into frames."""

import mmap
import time
from typing import Any

from charmlike.viz.filters import Filters
from charmlike.viz.frame import OTHER, SCHEMAS, Frame, Names, thinned
from charmlike.viz.job import TICK_MS, WINDOW_MS, JobInfo
from charmlike.viz.pages import PageReader
from charmlike.viz.tables import Accumulator

ROUNDS_A_READING = 16


def current_bin() -> int:
    return time.monotonic_ns() // 1_000_000


class Sampler:
    def __init__(self, job: JobInfo, pages: dict[int, int], names: Names, filters: Filters, origin: int | None) -> None:
        """`origin` is the bin in which the job began; by default, that in which its first page did."""
        self._job = job
        self._names = names
        self._filters = filters
        self._sums = {name: Accumulator(schema.rules) for name, schema in SCHEMAS.items()}
        self._window = Accumulator("kk+")
        sums = self._sums | {"window": self._window}
        self._readers = {pe: PageReader(fd, pe, job, names, sums) for pe, fd in pages.items()}
        self._levels = dict.fromkeys(pages, (0, 0))
        self._chares: list[list[Any]] = []
        self._end = 0
        if origin is None:
            origin = min(reader.first_bin or current_bin() for reader in self._readers.values())
        self.origin = origin
        for reader in self._readers.values():
            reader.origin = origin

    def running(self, pe: int) -> tuple[str, float] | None:
        name, since = self._readers[pe].running()
        return (self._names[name], (current_bin() - since) / 1000) if name >= OTHER else None

    def read(self, until: int, *, latest: bool, last: bool) -> Frame:
        """The frame from the end of the one before up to `until`, within one window.

        Counts that a page does not keep by time go into the `latest` frame of a reading.
        """
        readers = self._readers.values()
        frame = Frame(self._names, min((reader.cursor for reader in readers), default=self._end), until)
        slot, second = (until - 1) // TICK_MS, (until - 1) // WINDOW_MS
        ends_window = last or until % WINDOW_MS == 0
        for reader in readers:
            reader.read_time(until, last)
            reader.read_labels(self._end, until)
        if latest:
            # Receipts are read after sends, so a message that passes meanwhile is never taken for a queued one.
            for reader in readers:
                reader.read_sent(slot)
            for reader in readers:
                reader.read_received(slot)
            for reader in readers:
                reader.read_calls(slot, until)
                for mark in reader.read_marks():
                    if mark["kind"] == "chares":  # every PE writes these, so they go up the tree through a filter
                        times = [max(mark["ms"] - round(1000 * mark["facts"]["seconds"]), 0), mark["ms"]]
                        for key, name, in_group, seconds in mark["facts"]["heaviest"]:
                            self._chares.append([seconds, key, name, reader.pe, in_group, *times])
                    else:
                        frame.marks.append(mark)
            frame.marks = thinned(frame.marks, ROUNDS_A_READING)
        if ends_window or (latest and until < WINDOW_MS):
            for reader in readers:
                reader.read_grains(second)
                self._read_process(reader, slot)
        if ends_window:
            frame.windows = {second: self._filters.measure(self._window.take(), self._names, self._chares)}
            self._chares = []
        frame.tables = {name: rows.take() for name, rows in self._sums.items() if len(rows)}
        self._end = until
        return frame

    def _read_process(self, reader: PageReader, slot: int) -> None:
        resident, starved = _second_figure(reader.pid, "statm"), _second_figure(reader.pid, "schedstat")
        if resident:  # else the PE has not started, or is gone
            before = self._levels[reader.pe]
            now = self._levels[reader.pe] = (resident * mmap.PAGESIZE // 1024, max(starved // 1000, before[1]))
            row = reader.pe // self._job.pes_per_row
            self._sums["gauges"].extend([(row, slot, 0, now[0] - before[0], now[1] - before[1])])


def _second_figure(pid: int | None, name: str) -> int:
    """Of statm, resident pages; of schedstat, nanoseconds spent waiting for a core."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return int(file.read().split()[1])
    except OSError:
        return 0
