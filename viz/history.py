"""Keeping frames in bounded memory, by making them coarser and never by dropping time."""

import asyncio
from collections import deque

from charmlike.viz.frame import COARSEN, Frame, MergeStates, merge

LEVELS = 8
LEVEL_BYTES = 6 << 20
BACKLOG_SLOTS = 256


class History:
    """The whole run: the latest frames as they came, and older ones at ever coarser levels of `level_bytes` each."""

    def __init__(self, level_bytes: int = LEVEL_BYTES) -> None:
        self._level_bytes = level_bytes
        self._levels: list[deque[Frame]] = [deque() for _ in range(LEVELS)]
        self._sizes = [0] * LEVELS
        self.end = 0

    @property
    def nbytes(self) -> int:
        return sum(self._sizes)

    def add(self, frame: Frame) -> None:
        self.end = max(self.end, frame.end)
        self._put(min(frame.scale.bit_length() // 2, LEVELS - 1), frame)

    def frames(self, since: int = 0) -> list[Frame]:
        """Oldest first."""
        return [frame for level in reversed(self._levels) for frame in level if frame.end > since]

    def _put(self, level: int, frame: Frame) -> None:
        frames = self._levels[level]
        frames.append(frame)
        self._sizes[level] += frame.nbytes
        if self._sizes[level] <= self._level_bytes:
            return
        last = level == LEVELS - 1
        oldest = []
        while self._sizes[level] > (0 if last else self._level_bytes * 7 // 8):
            oldest.append(frames.popleft())
            self._sizes[level] -= oldest[-1].nbytes
        if last:
            frames.append(within(oldest, BACKLOG_SLOTS))
            self._sizes[level] = frames[0].nbytes
        else:
            self._put(level + 1, merge(oldest, COARSEN ** (level + 1)))


def within(frames: list[Frame], slots: int, merge_states: MergeStates | None = None) -> Frame:
    """The sum of the frames, just coarse enough to have at most about `slots` time slots."""
    span = max(frame.end for frame in frames) - min(frame.start for frame in frames)
    scale = 1
    while span > slots * scale:
        scale *= COARSEN
    return merge(frames, scale, merge_states)


class Backlog:
    """The frames that a consumer has not taken yet. Adding never waits: past `patience` frames they become one."""

    def __init__(self, patience: int = 4, merge_states: MergeStates | None = None) -> None:
        self._patience = patience
        self._merge_states = merge_states
        self._frames: list[Frame] = []
        self._changed = asyncio.Event()
        self.closed = False

    def add(self, frame: Frame) -> None:
        self._frames.append(frame)
        if len(self._frames) > self._patience:
            self._frames = [within(self._frames, BACKLOG_SLOTS, self._merge_states)]
        self._changed.set()

    def close(self) -> None:
        self.closed = True
        self._changed.set()

    async def take(self) -> list[Frame]:
        """Waits for frames. Nothing comes back only once the backlog is closed and empty."""
        while not self._frames and not self.closed:
            self._changed.clear()
            await self._changed.wait()
        frames, self._frames = self._frames, []
        return frames
