"""The one sparse file that holds all the window memory of a host.

Its first page is a header. Blocks follow, at offsets that are never used twice. Far beyond them each PE has a mirror
of its address space, for the arrays that it exposes, so arrays that share a page also share it in the file.
"""

import os
import struct
from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from mmap import PAGESIZE
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from charmlike.runtime.errors import ArgumentError, WindowError
from charmlike.runtime.rma.pages import Mapping, Overlay

RESERVED, SERVER_PORT = 0, 1  # words of the header
ADDRESS_BITS = 48


class Extent(NamedTuple):
    """Exposed memory, as its owner describes it in the file. Whoever serves a request reads the bounds from here."""

    seal: int  # never 0 while it is exposed
    offset: int
    size: int
    address: int  # in its owner


EXTENT = struct.Struct("=4Q")


def whole_pages(size: int) -> int:
    return -(-size // PAGESIZE) * PAGESIZE


def grow(fd: int, size: int) -> None:
    """Unlike truncating, this cannot undo what another process has done."""
    os.posix_fallocate(fd, size - 1, 1)


def array_over(shape: int | tuple[int, ...], dtype: np.dtype[Any], mapping: Mapping, at: int) -> NDArray[Any]:
    return np.ndarray(shape, dtype, mapping, at)  # type: ignore[arg-type]


def map_bytes(fd: int, offset: int, size: int) -> tuple[Mapping, int]:
    """A mapping that covers them, and where they start in it."""
    lead = offset % PAGESIZE
    return Mapping(fd, offset - lead, whole_pages(max(lead + size, 1))), lead


@dataclass
class Run:
    start: int
    end: int
    overlay: Overlay
    array: object  # keeps these addresses mapped, where another user of the run might not
    users: int = 0


START = attrgetter("start")


class Store:
    """`rank` is this PE's number within its host."""

    def __init__(self, fd: int, rank: int) -> None:
        self.fd = fd
        self.mirror = rank + 1 << ADDRESS_BITS
        self.runs: list[Run] = []
        grow(fd, PAGESIZE)
        self.header = Mapping(fd, 0, PAGESIZE)

    def reserve(self, size: int) -> int:
        """The offset of so many zeros, in whole pages."""
        offset = PAGESIZE + self.header.advance(RESERVED, size)
        if offset + size > 1 << ADDRESS_BITS:
            raise WindowError(f"the windows of one host can take {1 << ADDRESS_BITS - 40} TiB in the life of a job")
        grow(self.fd, offset + size)
        return offset

    def expose(self, array: NDArray[Any]) -> tuple[int, list[Run]]:
        """Move an array's pages into the file. Returns its offset there, and what `conceal` needs."""
        address = array.ctypes.data
        if not array.nbytes:
            return 0, []
        start, end = address - address % PAGESIZE, whole_pages(address + array.nbytes)
        grow(self.fd, self.mirror + end)
        used = self.runs_within(start, end)
        edges = [start, *(edge for run in used for edge in (run.start, run.end)), end]
        gaps = [(first, last) for first, last in zip(edges[::2], edges[1::2], strict=True) if first < last]
        pieces = list(mapped_pieces(gaps, (start + PAGESIZE, end - PAGESIZE)))
        for run in used:
            run.users += 1
        try:
            for first, last, was_shared in pieces:
                overlay = Overlay(self.fd, self.mirror + first, first, last - first, was_shared)
                used.append(Run(first, last, overlay, array if last - first > PAGESIZE else None, users=1))
                insort(self.runs, used[-1], key=START)
        except OSError:
            self.conceal(used)
            raise
        return self.mirror + address, used

    def conceal(self, used: list[Run]) -> None:
        for run in used:
            run.users -= 1
            if not run.users:
                run.overlay.remove()
                del self.runs[bisect_left(self.runs, run.start, key=START)]

    def runs_within(self, start: int, end: int) -> list[Run]:
        first = max(bisect_left(self.runs, start, key=START) - 1, 0)
        return [run for run in self.runs[first : bisect_left(self.runs, end, key=START)] if run.end > start]


def mapped_pieces(gaps: list[tuple[int, int]], cuts: tuple[int, int]) -> Iterator[tuple[int, int, bool]]:
    """The gaps, split at the cuts, each with whether it lies in the memory that messages share."""
    if not gaps:
        return
    with open("/proc/self/maps", "rb") as maps:
        shared = [line for line in maps if line.split(maxsplit=2)[1].endswith(b"s")]
    for start, end in gaps:
        was_shared = False
        for line in shared:
            first, last = (int(edge, 16) for edge in line.partition(b" ")[0].split(b"-"))
            if first < end and start < last:
                if b"/memfd:charmlike-transport" not in line:
                    raise WindowError(
                        "the array lies in a mapped file or in memory that is already shared, so it cannot become "
                        "a window's; expose a copy of it"
                    )
                was_shared = True
        for first, last in pairwise(sorted({start, end, *(cut for cut in cuts if start < cut < end)})):
            yield first, last, was_shared


def check_exposable(array: object) -> None:
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"a window exposes a NumPy array, not a {type(array).__name__}")
    flags = array.flags
    for lacking, has in (
        ("C-contiguous", flags.c_contiguous),
        ("writable", flags.writeable),
        ("aligned", flags.aligned),
    ):
        if not has:
            raise ArgumentError(f"an array must be {lacking} to be exposed in a window")
