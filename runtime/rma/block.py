"""A PE's memory in one window: a block of the host's file, and any arrays that its members brought."""

from math import prod
from mmap import PAGESIZE
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from charmlike.runtime.chares.proxy import Proxy
from charmlike.runtime.errors import WindowError
from charmlike.runtime.rma.pages import Mapping
from charmlike.runtime.rma.part import HOST_WORDS, LOCK_WORDS, MOST_ATTACHED, ROW
from charmlike.runtime.rma.store import EXTENT, Extent, Run, Store, array_over, whole_pages

WORD = np.dtype(np.uint64)
LINES = 128  # processors fetch cache lines in pairs

# A block starts with its count of users, then the host's words, then a record for each member, then their arrays.
HOST_WORDS_AT = LINES
RECORDS_AT = HOST_WORDS_AT + 8 * HOST_WORDS
# A record has three extents, the lock words, the epoch words and, in a dynamic window, the table of attachments.
DATA_EXTENT, LOCKS_EXTENT, TABLE_EXTENT = range(0, 3 * EXTENT.size, EXTENT.size)
LOCKS_AT = LINES
EPOCHS_AT = LOCKS_AT + 8 * LOCK_WORDS
TABLE_BYTES = MOST_ATTACHED * EXTENT.size


class Wish(NamedTuple):
    """What a member brings to a new window."""

    proxy: Proxy
    how: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    array: NDArray[Any] | None


class Block(NamedTuple):
    """A block as every PE knows it."""

    offset: int
    size: int
    address: int


class Seat(NamedTuple):
    """A member as every PE knows it."""

    proxy: Proxy
    pe: int
    shape: tuple[int, ...]
    record: int  # within its PE's block
    data: Extent


def whole_lines(size: int) -> int:
    return -(-size // LINES) * LINES


def table_at(members: int) -> int:
    return EPOCHS_AT + whole_lines(8 * (ROW + members))


class OwnBlock:
    """For the wishes of that PE's members, which are alike, in a window of so many. `seal` is the window's id."""

    def __init__(self, store: Store, pe: int, seal: int, wishes: list[Wish], members: int, most_bytes: int) -> None:
        self.store = store
        self.seats: list[Seat] = []
        self.arrays: dict[Proxy, NDArray[Any]] = {}
        self.exposed: list[tuple[NDArray[Any], list[Run]]] = []
        controls = [(LOCKS_EXTENT, LOCKS_AT, 8 * LOCK_WORDS)]
        record_size = table_at(members)
        if wishes[0].how == "dynamic":
            controls.append((TABLE_EXTENT, record_size, TABLE_BYTES))
            record_size += TABLE_BYTES
        arrays_at = whole_pages(RECORDS_AT + record_size * len(wishes))
        starts, end = lay_out(wishes, arrays_at)
        if end - arrays_at > most_bytes:
            raise WindowError(f"{end - arrays_at:,} bytes of window are more than this host's memory")
        size = whole_pages(end)
        offset = store.reserve(size)
        self.mapping = Mapping(store.fd, offset, size, counted=True, own=size - arrays_at)
        self.block = Block(offset, size, self.mapping.address)
        try:
            for number, (wish, start) in enumerate(zip(wishes, starts, strict=True)):
                record, data = RECORDS_AT + number * record_size, self.house(wish, start, seal)
                EXTENT.pack_into(self.mapping, record + DATA_EXTENT, *data)
                for extent, at, nbytes in controls:
                    words = Extent(seal, offset + record + at, nbytes, self.mapping.address + record + at)
                    EXTENT.pack_into(self.mapping, record + extent, *words)
                self.seats.append(Seat(wish.proxy, pe, wish.shape, record, data))
        except (WindowError, ValueError, OSError) as error:
            self.withdraw()
            raise WindowError(f"{wish.proxy!r} cannot join the window: {error}") from None

    def house(self, wish: Wish, start: int, seal: int) -> Extent:
        if wish.array is None:
            array, offset = array_over(wish.shape, wish.dtype, self.mapping, start), self.block.offset + start
        else:
            array, (offset, runs) = wish.array, self.store.expose(wish.array)
            self.exposed.append((array, runs))
        self.arrays[wish.proxy] = array
        return Extent(seal, offset, array.nbytes, array.ctypes.data)

    def withdraw(self) -> None:
        """An array may keep the block alive, but nothing in it is to be served."""
        for seat in self.seats:
            memoryview(self.mapping)[seat.record : seat.record + LOCKS_AT] = bytes(LOCKS_AT)
        for _, runs in self.exposed:
            self.store.conceal(runs)


def lay_out(wishes: list[Wish], end: int) -> tuple[list[int], int]:
    """Where each new array starts, and where the last ends."""
    starts = []
    for wish in wishes:
        nbytes = prod(wish.shape) * wish.dtype.itemsize if wish.array is None else 0
        starts.append(whole_pages(end) if nbytes >= 16 * PAGESIZE else end)
        end = starts[-1] + whole_lines(nbytes)
    return starts, end
