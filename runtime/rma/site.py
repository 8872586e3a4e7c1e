"""One window on one PE: its members, this PE's block of memory, and the ways to everybody else's."""

from collections.abc import Callable
from contextlib import suppress
from math import prod
from mmap import PAGESIZE
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from charmlike.runtime.chares.collection import Form
from charmlike.runtime.chares.proxy import Proxy, proxy_of, target_of
from charmlike.runtime.errors import ChareIndexError, WindowError
from charmlike.runtime.rma.link import Link, Place
from charmlike.runtime.rma.pages import Mapping
from charmlike.runtime.rma.part import LOCK_WORDS, MOST_ATTACHED, ROW, Part
from charmlike.runtime.rma.region import Region
from charmlike.runtime.rma.signals import Signals
from charmlike.runtime.rma.store import EXTENT, Extent, Run, array_over, map_bytes, whole_pages

if TYPE_CHECKING:
    from charmlike.runtime.rma.registry import Registry

WORD = np.dtype(np.uint64)
HOST = -1  # stands for a rank, in the key of the host's own words
LINES = 128  # processors fetch cache lines in pairs

# A block starts with its count of users, then the host's words, then a record for each member, then their arrays.
HOST_WORDS_AT, HOST_WORDS = LINES, ROW + 32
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


class Site:
    def __init__(self, registry: "Registry", id: int) -> None:
        self.registry = registry
        self.services = registry.services
        self.pe = registry.layout.pe
        self.id = id
        self.wishes: list[Wish] = []
        self.users = 0
        self.stage = 0
        self.link: Link | None = None
        self.mappings: dict[int, Mapping] = {}  # of blocks, by PE
        self.exposed: list[tuple[NDArray[Any], list[Run]]] = []
        self.own_arrays: dict[Proxy, NDArray[Any]] = {}
        self.signals: dict[tuple[bool, int], Signals] = {}
        self.parts: dict[int, Part] = {}
        self.by_target: dict[Any, Part] = {}
        self.numbered: list[Part | None] = []
        self.borrowed: dict[int, Mapping] = {}  # other PEs' own arrays, by rank
        self.viewed: set[int] = set()

    def build(self, size: int) -> tuple[Block, list[Seat]]:
        """Make the memory of this PE's members, in a window of so many."""
        store = self.registry.store
        _, self.how, self.dtype, _, _ = self.wishes[0]
        self.table_at = EPOCHS_AT + whole_lines(8 * (ROW + size))
        record_size = self.table_at + TABLE_BYTES * (self.how == "dynamic")
        arrays_at = end = whole_pages(RECORDS_AT + record_size * len(self.wishes))
        starts = []
        for wish in self.wishes:
            nbytes = prod(wish.shape) * self.dtype.itemsize if wish.array is None else 0
            starts.append(whole_pages(end) if nbytes >= 16 * PAGESIZE else end)
            end = starts[-1] + whole_lines(nbytes)
        if end - arrays_at > self.registry.layout.memory:
            raise WindowError(f"{end - arrays_at:,} bytes of window are more than this host's memory")
        end = whole_pages(end)
        offset = store.reserve(end)
        mapping = self.mappings[self.pe] = Mapping(store.fd, offset, end, counted=True, own=end - arrays_at)

        seats = []
        for number, (wish, start) in enumerate(zip(self.wishes, starts, strict=True)):
            array, data_offset = wish.array, offset + start
            if array is None:
                array = array_over(wish.shape, self.dtype, mapping, start)
            else:
                data_offset, runs = store.expose(array)
                self.exposed.append((array, runs))
            self.own_arrays[wish.proxy] = array
            record = RECORDS_AT + number * record_size
            data = Extent(self.id, data_offset, array.nbytes, array.ctypes.data)
            EXTENT.pack_into(mapping, record + DATA_EXTENT, *data)
            controls = [(LOCKS_EXTENT, record + LOCKS_AT, 8 * LOCK_WORDS)]
            controls += [(TABLE_EXTENT, record + self.table_at, TABLE_BYTES)] * (self.how == "dynamic")
            for where, at, nbytes in controls:
                EXTENT.pack_into(mapping, record + where, self.id, offset + at, nbytes, mapping.address + at)
            seats.append(Seat(wish.proxy, self.pe, wish.shape, record, data))
        return Block(offset, end, mapping.address), seats

    def seat(self, blocks: dict[int, Block], seats: list[Seat]) -> None:
        """Learn of all the members."""
        layout = self.registry.layout
        self.blocks = blocks
        self.seats = sorted(seats, key=lambda seat: order_of(seat.proxy))
        self.ranks = {seat.proxy: rank for rank, seat in enumerate(self.seats)}
        self.collection = target_of(seats[0].proxy)[0]
        self.is_union = len(seats) > 1 and self.collection.form == Form.SINGLES
        self.is_union |= any(target_of(seat.proxy)[0].id != self.collection.id for seat in seats)
        self.members = tuple(seat.proxy if self.is_union else order_of(seat.proxy)[1] for seat in self.seats)
        self.numbered += [None] * max(len(seats), layout.pes)
        self.neighbours = set(layout.neighbours)
        self.members_here = sum(seat.pe in self.neighbours for seat in seats)
        leaders = [min(pes) for host in layout.hosts if (pes := blocks.keys() & host)]
        here = next(number for number, pe in enumerate(leaders) if pe in self.neighbours)
        self.partners = [
            leaders[(here + (1 << step)) % len(leaders)] for step in range((len(leaders) - 1).bit_length())
        ]
        words = array_over(HOST_WORDS, WORD, self.block(leaders[here]), HOST_WORDS_AT)
        self.host_signals = self.new_signals(False, HOST, Region("", WORD, words.shape, words, None, None))

    def adopt(self, link: Link) -> None:
        self.link = link
        link.expose(self.mappings[self.pe])
        for array, _ in self.exposed:
            link.expose(array)

    def block(self, pe: int) -> Mapping:
        if pe not in self.mappings:
            self.mappings[pe] = Mapping(self.registry.store.fd, *self.blocks[pe][:2], counted=True)
        return self.mappings[pe]

    def find(self, target: Any) -> Part:
        """The member with that index or proxy."""
        with suppress(KeyError, TypeError):
            return self.by_target[target]
        if not isinstance(target, Proxy):
            if self.is_union:
                raise WindowError(f"in a window over several collections a target is a proxy, not {target!r:.80}")
            slot = self.collection.slot_of(target)
            proxy = self.seats[0].proxy if self.collection.form == Form.SINGLES else proxy_of(self.collection, slot)
        else:
            proxy = target
        if proxy not in self.ranks:
            raise ChareIndexError(f"{proxy!r} is not a member of this window")
        part = self.part(self.ranks[proxy])
        if type(target) is int and 0 <= target < len(self.numbered):
            self.numbered[target] = part
        else:
            with suppress(TypeError):
                self.by_target[target] = part
        return part

    def part(self, rank: int) -> Part:
        if rank in self.parts:
            return self.parts[rank]
        seat = self.seats[rank]
        name = repr(seat.proxy)
        locks = self.new_signals(True, rank, self.control(seat, LOCKS_EXTENT, LOCKS_AT, LOCK_WORDS))
        region = epochs = None
        if seat.pe in self.neighbours:
            words = array_over(ROW + len(self.seats), WORD, self.block(seat.pe), seat.record + EPOCHS_AT)
            epochs = self.new_signals(False, rank, Region(name, WORD, words.shape, words, None, None))
        if self.how != "dynamic":
            place = Place(seat.pe, self.blocks[seat.pe].offset + seat.record + DATA_EXTENT, self.id, seat.data.address)
            region = Region(f"the part of {name}", self.dtype, seat.shape, self.array_of(rank), self.link, place)
        self.parts[rank] = Part(rank, seat.pe, name, region, locks, epochs)
        return self.parts[rank]

    def array_of(self, rank: int) -> NDArray[Any] | None:
        seat = self.seats[rank]
        if seat.pe == self.pe:
            return np.ndarray(seat.shape, self.dtype, self.own_arrays[seat.proxy])  # the user may reshape the original
        if seat.pe not in self.neighbours:
            return None
        if self.how == "allocate":
            return array_over(
                seat.shape, self.dtype, self.block(seat.pe), seat.data.offset - self.blocks[seat.pe].offset
            )
        self.borrowed[rank], lead = map_bytes(self.registry.store.fd, seat.data.offset, seat.data.size)
        return array_over(seat.shape, self.dtype, self.borrowed[rank], lead)

    def control(self, seat: Seat, extent: int, at: int, count: int) -> Region:
        block, at = self.blocks[seat.pe], seat.record + at
        words = array_over(count, WORD, self.block(seat.pe), at) if seat.pe in self.neighbours else None
        place = Place(seat.pe, block.offset + seat.record + extent, self.id, block.address + at)
        return Region("", WORD, (count,), words, self.link, place)

    def view(self, part: Part) -> NDArray[Any]:
        if part.region is None:
            raise WindowError("a dynamic window has no parts to view; use get and put")
        if part.region.array is None:
            raise WindowError(f"{part.name} is on another host, so there can be no view of its part; use get and put")
        self.viewed.add(part.rank)
        return part.region.array.view()

    def new_signals(self, of_locks: bool, rank: int, words: Region) -> Signals:
        self.signals[of_locks, rank] = Signals(words, self.services.scheduler, self, (of_locks, rank))
        return self.signals[of_locks, rank]

    def wake(self, bell: int, key: tuple[bool, int]) -> None:
        pes: list[int] = []
        while bell:
            bit = bell.bit_length() - 1
            bell ^= 1 << bit
            pes += (pe for pe in range(bit, self.services.pes, 64) if pe in self.blocks)
        if self.pe in pes:
            pes.remove(self.pe)
            self.signals[key].review()
        if pes:
            self.services.tell(pes, self.registry.review, self.id, key)

    def once(self, stage: int, work: Callable[[], Any]) -> Any:
        """The first of this PE's members to reach a stage does its work."""
        if self.stage >= stage:
            return None
        self.stage = stage
        return work()

    def detach_views(self) -> None:
        """Views of others' own arrays keep their values, as those pages are about to go back to their owners."""
        for rank in self.viewed & self.borrowed.keys():
            self.borrowed.pop(rank).make_private()

    def leave(self) -> None:
        self.users -= 1
        if self.users:
            return
        del self.registry.sites[self.id]
        if self.link is not None:
            self.link.close()
        if self.pe in self.mappings:  # an array may keep the block alive, but nothing in it is to be served
            for seat in getattr(self, "seats", ()):
                if seat.pe == self.pe:
                    memoryview(self.mappings[self.pe])[seat.record : seat.record + LINES] = bytes(LINES)
        for _, runs in self.exposed:
            self.registry.store.conceal(runs)
        self.numbered.clear()
        self.by_target.clear()
        vars(self).clear()  # its parts refer back to it, and the memory should not wait for the collector


def order_of(proxy: Proxy) -> tuple[int, Any, int]:
    collection, slot, _ = target_of(proxy)
    assert slot is not None
    return collection.id, collection.index_of(slot), slot
