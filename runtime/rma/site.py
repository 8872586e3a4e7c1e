"""One window on one PE: its members, and the ways to their memory."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from charmlike.runtime.chares.collection import Form
from charmlike.runtime.chares.proxy import Proxy, proxy_of, target_of
from charmlike.runtime.errors import ChareIndexError, WindowError
from charmlike.runtime.rma.block import (
    DATA_EXTENT,
    EPOCHS_AT,
    HOST_WORDS_AT,
    LOCKS_AT,
    LOCKS_EXTENT,
    WORD,
    Block,
    OwnBlock,
    Seat,
    Wish,
)
from charmlike.runtime.rma.link import Link, Place
from charmlike.runtime.rma.pages import Mapping
from charmlike.runtime.rma.part import HOST, HOST_WORDS, LOCK_WORDS, ROW, Part
from charmlike.runtime.rma.region import Region
from charmlike.runtime.rma.signals import Signals
from charmlike.runtime.rma.store import array_over, map_bytes

if TYPE_CHECKING:
    from charmlike.runtime.rma.registry import Registry


class Site:
    def __init__(self, registry: "Registry", id: int, users: int) -> None:
        self.registry = registry
        self.services = registry.services
        self.pe = registry.layout.pe
        self.id = id
        self.users = users  # members on this PE that have not freed it
        self.link: Link | None = None
        self.mappings: dict[int, Mapping] = {}  # of blocks, by PE
        self.parts: dict[int, Part] = {}
        self.by_target: dict[Any, Part] = {}
        self.numbered: list[Part | None] = []
        self.borrowed: dict[int, Mapping] = {}  # other PEs' own arrays, by rank
        self.viewed: set[int] = set()

    def build(self, wishes: list[Wish], members: int) -> OwnBlock:
        """Make the memory of this PE's members, in a window of so many."""
        self.how, self.dtype = wishes[0].how, wishes[0].dtype
        self.own = OwnBlock(self.registry.store, self.pe, self.id, wishes, members, self.registry.layout.memory)
        self.mappings[self.pe] = self.own.mapping
        return self.own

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
        words = array_over(HOST_WORDS, WORD, self.mapping(leaders[here]), HOST_WORDS_AT)
        self.host_signals = self.signals(HOST, Region("", WORD, words.shape, words, None, None))

    def adopt(self, link: Link) -> None:
        self.link = link
        link.expose(self.own.mapping)
        for array, _ in self.own.exposed:
            link.expose(array)

    def mapping(self, pe: int) -> Mapping:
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
        locks = self.signals(len(self.seats) + rank, self.control(rank, LOCKS_EXTENT, LOCKS_AT, LOCK_WORDS))
        region = epochs = None
        if seat.pe in self.neighbours:
            words = array_over(ROW + len(self.seats), WORD, self.mapping(seat.pe), seat.record + EPOCHS_AT)
            epochs = self.signals(rank, Region(name, WORD, words.shape, words, None, None))
        if self.how != "dynamic":
            place = Place(seat.pe, self.record_of(rank) + DATA_EXTENT, self.id, seat.data.address)
            region = Region(f"the part of {name}", self.dtype, seat.shape, self.array_of(rank), self.link, place)
        self.parts[rank] = Part(rank, seat.pe, name, region, locks, epochs)
        return self.parts[rank]

    def array_of(self, rank: int) -> NDArray[Any] | None:
        seat = self.seats[rank]
        if seat.pe == self.pe:
            return np.ndarray(seat.shape, self.dtype, self.own.arrays[seat.proxy])  # the user may reshape the original
        if seat.pe not in self.neighbours:
            return None
        if self.how == "allocate":
            return array_over(
                seat.shape, self.dtype, self.mapping(seat.pe), seat.data.offset - self.blocks[seat.pe].offset
            )
        self.borrowed[rank], lead = map_bytes(self.registry.store.fd, seat.data.offset, seat.data.size)
        return array_over(seat.shape, self.dtype, self.borrowed[rank], lead)

    def record_of(self, rank: int) -> int:
        """Its offset in its host's file."""
        return self.blocks[self.seats[rank].pe].offset + self.seats[rank].record

    def control(self, rank: int, extent: int, at: int, count: int) -> Region:
        """Words in a member's record."""
        seat = self.seats[rank]
        at += seat.record
        words = array_over(count, WORD, self.mapping(seat.pe), at) if seat.pe in self.neighbours else None
        place = Place(seat.pe, self.record_of(rank) + extent, self.id, self.blocks[seat.pe].address + at)
        return Region("", WORD, (count,), words, self.link, place)

    def view(self, part: Part) -> NDArray[Any]:
        if part.region is None:
            raise WindowError("a dynamic window has no parts to view; use get and put")
        if part.region.array is None:
            raise WindowError(f"{part.name} is on another host, so there can be no view of its part; use get and put")
        self.viewed.add(part.rank)
        return part.region.array.view()

    def signals(self, number: int, words: Region) -> Signals:
        """A member's epoch words go by its rank, the host's by HOST, and lock words by the numbers after the ranks."""
        return self.registry.switchboard.connect(self.id, number, words, self.blocks)

    def detach_views(self) -> None:
        """Views of others' own arrays keep their values, as those pages are about to go back to their owners."""
        for rank in self.viewed & self.borrowed.keys():
            self.borrowed.pop(rank).make_private()

    def leave(self) -> None:
        self.users -= 1
        if not self.users:
            self.close()

    def close(self) -> None:
        del self.registry.sites[self.id]
        if self.link is not None:
            self.link.close()
        self.registry.switchboard.disconnect(self.id)
        if self.pe in self.mappings:
            self.own.withdraw()
        self.numbered.clear()
        self.by_target.clear()
        vars(self).clear()  # its parts refer back to it, and the memory should not wait for the collector


def order_of(proxy: Proxy) -> tuple[int, Any, int]:
    collection, slot, _ = target_of(proxy)
    assert slot is not None
    return collection.id, collection.index_of(slot), slot
