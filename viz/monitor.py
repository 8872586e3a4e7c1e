"""The monitoring part of an agent: reads its host's pages, adds its children's frames, and passes the sum on."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from charmlike.viz import plugins
from charmlike.viz.address import address
from charmlike.viz.endpoint import Endpoint, LiveStream
from charmlike.viz.filters import Filters
from charmlike.viz.frame import Frame, Names, Windows, add_windows, merge, worth_showing
from charmlike.viz.job import TICK_MS, WINDOW_MS, JobInfo
from charmlike.viz.sampler import Sampler, current_bin
from charmlike.viz.sinks import Recording, Sink, Threaded
from charmlike.viz.tree import Tree

if TYPE_CHECKING:
    from charmlike.viz.overlay import Overlay

__all__ = ["JobInfo", "Monitor", "Tree"]

SETTLE_MS = 2  # a bin is read this long after its end, when no PE can still be writing to it
LEVEL_MS = 12  # each level of the tree sends this much later than the one below, so that data rises within one tick


class Source(Protocol):
    """Where a host's own frames come from: see Sampler."""

    origin: int

    def read(self, until: int, *, latest: bool, last: bool) -> Frame: ...

    def running(self, pe: int) -> tuple[str, float] | None: ...


class Monitor:
    """`pages` maps each PE of this host to its memfd, which stays the caller's. A job on several hosts has a `tree`."""

    def __init__(
        self,
        job: JobInfo,
        pages: dict[int, int],
        *,
        record: str | None,
        stack_of: Callable[[int], Awaitable[str]],
        tree: Tree | None = None,
        source: Callable[[JobInfo, dict[int, int], Names, Filters, int | None], Source] = Sampler,
    ) -> None:
        self._job, self._record, self._stack_of, self._tree = job, record, stack_of, tree
        self._host = tree.host if tree else 0
        self._names = Names()
        self._filters = Filters(plugins.create("CHARMLIKE_FILTERS"))
        self._source = source(job, pages, self._names, self._filters, tree.origin_bin if tree else None)
        self._started = time.time() - self._now() / 1000
        self._stream = LiveStream(job, self._started)
        self._endpoint = Endpoint(self._answer, None if self._host else self._stream)
        self._overlay: Overlay | None = None
        self._sinks: list[Sink] = []
        self._recording: Threaded | None = None
        self._ticker: asyncio.Task[None] | None = None
        self._pending: list[Frame] = []
        self._windows: Windows = {}
        self._end = 0
        self._cost = (time.process_time_ns() // 1000, 0)

    async def start(self) -> None:
        """Raises OSError if the recording cannot be created."""
        if self._tree is not None:
            from charmlike.viz.overlay import Overlay

            self._overlay = Overlay(
                self._tree, self._job, self._names, self._filters.merge, self._pending.append, self._answer
            )
            self._overlay.start()
        self._sinks.append(self._overlay if self._overlay and self._host else self._stream)
        if self._host == 0:
            if self._record is not None:
                recording = Recording(self._record, self._job, self._started)
                self._recording = Threaded(recording, f"the recording {self._record}")
                self._sinks.append(self._recording)
            for sink in plugins.create("CHARMLIKE_SINKS", self._job):
                self._sinks.append(Threaded(sink, f"the sink {type(sink).__name__}"))
        try:
            await self._endpoint.listen(address(self._job.id, self._host))
        except OSError as error:
            plugins.warn(f"nothing can attach to this job, as its socket could not be opened: {error}")
        self._ticker = asyncio.create_task(self._tick())

    def running(self, pe: int) -> tuple[str, float] | None:
        """The method that a PE of this host is in, and for how many seconds so far."""
        return self._source.running(pe)

    @property
    def bytes_received(self) -> int:
        """From the neighbours in the tree."""
        return self._overlay.bytes_received if self._overlay else 0

    async def close(self) -> None:
        """Read the pages a last time, and finish the recording. Raises OSError if that could not be written."""
        if self._ticker is None:
            return
        self._ticker.cancel()
        self._ticker = None
        await self._read(max(self._now(), self._end) + 1, last=True)
        if self._overlay is not None:
            await self._overlay.wait_for_children()
        self._publish()
        await asyncio.gather(*(sink.close() for sink in self._sinks))
        await self._endpoint.close()
        if self._overlay is not None and self._host == 0:
            await self._overlay.close()
        if self._recording is not None and self._recording.error is not None:
            raise self._recording.error

    def _now(self) -> int:
        return current_bin() - self._source.origin

    async def _tick(self) -> None:
        delay = SETTLE_MS + (LEVEL_MS * self._tree.height(self._host) if self._tree else 0)
        while True:
            await self._read((self._now() - SETTLE_MS) // TICK_MS * TICK_MS)
            if delay > SETTLE_MS:
                await asyncio.sleep((delay - self._now() % TICK_MS) / 1000)
            self._publish()
            due = (self._end // TICK_MS + 1) * TICK_MS + SETTLE_MS
            await asyncio.sleep(max(due - self._now() + 1, 1) / 1000)

    async def _read(self, until: int, *, last: bool = False) -> None:
        while self._end < until:
            self._end = min(until, (self._end // WINDOW_MS + 1) * WINDOW_MS)
            latest = self._end == until
            frame = self._source.read(self._end, latest=latest, last=last and latest)
            self._pending.append(frame)
            if self._end % WINDOW_MS == 0 or last:
                self._add_cost(frame)
            if not latest:  # catching up, after a late start or a stop
                self._publish()
                await asyncio.sleep(0)

    def _add_cost(self, frame: Frame) -> None:
        before, self._cost = self._cost, (time.process_time_ns() // 1000, self.bytes_received + self._stream.bytes_sent)
        slot = (frame.end - 1) // TICK_MS
        frame.tables["cost"] = np.array([[slot, self._cost[0] - before[0], self._cost[1] - before[1]]])

    def _publish(self) -> None:
        if not self._pending:
            return
        frame = merge(self._pending, merge_states=self._filters.merge)
        self._pending.clear()
        if self._job.pes_per_row > 1 and "running" in frame.tables:
            frame.tables["running"] = worth_showing(self._job, frame.tables["running"])
        if self._host == 0 and frame.windows:
            # Sinks know no filters, so they get each second's whole state again when late data changes it.
            add_windows(self._windows, frame.windows, self._filters.merge)
            frame.windows = {second: self._windows[second] for second in frame.windows if second in self._windows}
        for sink in self._sinks:
            sink.add(frame)

    async def _answer(self, question: dict[str, Any]) -> bytes:
        match question:
            case {"want": "stack", "pe": int(pe)} if 0 <= pe < self._job.pes:
                host = next(host for host, pes in enumerate(self._job.hosts) if pe in pes)
                if self._tree is not None:  # a launcher with no PEs of its own comes before the hosts
                    host += len(self._tree.addresses) - len(self._job.hosts)
                if self._overlay is not None and host != self._host:
                    return await self._overlay.ask(host, question)
                return (await self._stack_of(pe)).encode(errors="replace")
            case {"want": "history"} if self._overlay is not None and self._host:
                return await self._overlay.ask(0, question)
            case {"want": "history", "ms": int(span)}:
                if self._ticker is not None:
                    await self._read(self._now() - SETTLE_MS)
                    self._publish()
                return await self._stream.excerpt(max(self._end - span, 0))
        return b""
