"""The pipes that carry the PEs' output to the agent, and the PE's end of them."""

import io
import os
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# A PE announces each write on one pipe that all share: which of the pipes it goes to, and its length. That lets the
# agent show what PE 1 printed before it sent a message ahead of what PE 0 printed on receiving it.
ANNOUNCEMENT = struct.Struct("=II")


class Pipe(NamedTuple):
    pe: int
    targets: tuple[int, ...]  # which of descriptors 1 and 2 it stands in for
    reader: int
    writer: int


class Streams:
    def __init__(self, pes: Sequence[int], *, merged: bool | None = None) -> None:
        # Where both go to one terminal or file, one pipe keeps a PE's output and errors in order.
        merged = os.path.sameopenfile(1, 2) if merged is None else merged
        self.targets: list[tuple[int, ...]] = [(1, 2)] if merged else [(1,), (2,)]
        self.pipes = [Pipe(pe, targets, *os.pipe()) for pe in pes for targets in self.targets]
        self.announcements, self._announcer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def close_readers(self) -> None:
        for descriptor in (self.announcements, *(pipe.reader for pipe in self.pipes)):
            os.close(descriptor)

    def close_writers(self) -> None:
        for descriptor in (self._announcer, *(pipe.writer for pipe in self.pipes)):
            os.close(descriptor)

    def attach(self, pe: int) -> None:
        """In a new PE: make its pipes the standard streams. Only PE 0 keeps standard input."""
        if pe != 0:
            nothing = os.open(os.devnull, os.O_RDONLY)
            os.dup2(nothing, 0)
            os.close(nothing)
        for index, pipe in enumerate(self.pipes):
            for target in pipe.targets if pipe.pe == pe else ():
                os.dup2(pipe.writer, target)
                _reopen("stdout" if target == 1 else "stderr", _AnnouncedFile(target, index, self._announcer))
            os.close(pipe.writer)


class _AnnouncedFile(io.FileIO):
    def __init__(self, descriptor: int, index: int, announcer: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._index = index
        self._announcer = announcer

    def write(self, data: "ReadableBuffer", /) -> int:
        with suppress(OSError, struct.error):  # only the order among PEs depends on it
            os.write(self._announcer, ANNOUNCEMENT.pack(self._index, memoryview(data).nbytes))
        return super().write(data)


def _reopen(name: str, file: _AnnouncedFile) -> None:
    old = getattr(sys, name)
    file.name = f"<{name}>"
    new = io.TextIOWrapper(io.BufferedWriter(file), old and old.encoding, old and old.errors, line_buffering=True)
    new.mode = "w"  # type: ignore[misc]
    setattr(sys, name, new)
    setattr(sys, f"__{name}__", new)
