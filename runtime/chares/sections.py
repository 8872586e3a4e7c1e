"""Sections: subsets and unions of collections. A section's proxy carries its members, so it works anywhere at once."""

import pickle
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any
from weakref import WeakValueDictionary

from charmlike.runtime.chares.collection import Collection, Directory, Form
from charmlike.runtime.chares.element import Element
from charmlike.runtime.chares.proxy import Proxy, section_proxy, target_of, whole_proxy
from charmlike.runtime.errors import ChareIndexError, CharmlikeError

Part = tuple[Collection, Sequence[int]]  # the slots are sorted


def position(slots: Sequence[int], slot: int) -> int | None:
    at = bisect_left(slots, slot)
    return at if at < len(slots) and slots[at] == slot else None


def compact(slots: Sequence[int]) -> Sequence[int]:
    if isinstance(slots, range | array):
        return slots
    evenly = range(slots[0], slots[-1] + 1, slots[1] - slots[0] if len(slots) > 1 else 1)
    return evenly if list(evenly[: len(slots) + 1]) == slots else array("Q", slots)


def wide_indexes(collection: Collection, slots: Sequence[int]) -> dict[int, tuple[int, ...]]:
    return {slot: index for slot, index in collection.wide.items() if position(slots, slot) is not None}


def pack_section(parts: Iterable[Part], closed: bool) -> bytes:
    described = [
        (whole_proxy(collection), compact(slots), wide_indexes(collection, slots))
        for collection, slots in parts
        if slots
    ]
    if not described:
        raise CharmlikeError("a section must have at least one member")
    return pickle.dumps((described, closed), 5)


class Section:
    def __init__(self, id: int, packed: bytes, here: int) -> None:
        self.id = id
        self.packed = packed
        self.here = here
        self.has_had_team = False
        parts, self.closed = pickle.loads(packed)  # closed: the collection has no other members
        self.parts: list[Part] = []
        for proxy, slots, wide in parts:
            collection = target_of(proxy)[0]
            collection.wide.update(wide)
            self.parts.append((collection, slots))
        self.collections = tuple(collection for collection, _ in self.parts)
        self.forget_routes()

    def forget_routes(self) -> None:
        self.reached: list[int] = []
        self.local: list[Part] = []

    def pes(self) -> list[int]:
        """The PEs that its members are reached through."""
        if not self.reached:
            homes = [list(map(collection.route, slots)) for collection, slots in self.parts]
            self.local = [
                (collection, [slot for slot, pe in zip(slots, pes, strict=True) if pe == self.here])
                for (collection, slots), pes in zip(self.parts, homes, strict=True)
            ]
            self.reached = sorted(set().union(*homes))
        return self.reached

    def local_parts(self) -> list[Part]:
        self.pes()
        return self.local

    def awaits_creation(self) -> bool:
        if any(collection.form != Form.SINGLES and not collection.created for collection in self.collections):
            return True
        return any(slots and collection.awaits(slots[-1]) for collection, slots in self.local_parts())

    def local_members(self) -> tuple[list[Element], list[tuple[Collection, int]]]:
        """The members that are here, and those that are reached through this PE but are elsewhere."""
        here: list[Element] = []
        away = []
        for collection, slots in self.local_parts():
            here += filter(None, map(collection.elements.__getitem__, slots))
            if collection.away:
                away += [(collection, slot) for slot in slots if slot in collection.away]
        return here, away

    def has(self, collection: Collection, slot: int) -> bool:
        return any(own.id == collection.id and position(slots, slot) is not None for own, slots in self.parts)

    def only_collection(self) -> Collection:
        if len(self.collections) > 1 or self.collections[0].form == Form.SINGLES:
            raise CharmlikeError("a union of collections cannot be indexed, as their indexes may be equal")
        return self.collections[0]

    def slot_of(self, index: object) -> int:
        collection = self.only_collection()
        slot = collection.slot_of(index)
        if self.closed and not self.has(collection, slot):
            raise ChareIndexError(f"the group of {collection.name} was made with onPEs, and has no member on PE {slot}")
        return slot

    def __repr__(self) -> str:
        names = ", ".join(dict.fromkeys(collection.name for collection in self.collections))
        return f"section({names})"


class Sections:
    """Builds sections, and remembers those in use on this PE."""

    def __init__(self, directory: Directory) -> None:
        self.post = directory.scheduler.post
        self.known: WeakValueDictionary[int, Section] = WeakValueDictionary()
        self.recent: deque[Section] = deque(maxlen=256)  # a PE that only receives broadcasts holds no proxy
        directory.sections = self

    def find(self, id: int, packed: bytes) -> Section:
        section = self.known.get(id)
        if section is None:
            section = self.known[id] = Section(id, packed, self.post.pe)
            self.recent.append(section)
        return section

    def forget_routes(self) -> None:
        for section in list(self.known.values()):
            section.forget_routes()

    def create(self, parts: Iterable[Part], closed: bool = False) -> Proxy:
        packed = pack_section(parts, closed)
        return section_proxy(self.find(self.post.new_id(), packed))

    def create_from(self, members: Iterable[tuple[Collection, int]]) -> Proxy:
        slots: dict[Collection, set[int]] = {}
        for collection, slot in members:
            slots.setdefault(collection, set()).add(slot)
        return self.create((collection, sorted(own)) for collection, own in slots.items())

    def slice(self, proxy: Proxy, index: Any) -> Proxy:
        collection, _, section = target_of(proxy)
        if section is not None:
            section.only_collection()
        axes = index if isinstance(index, tuple) else (index,)
        if len(axes) != collection.ndims or collection.form == Form.SINGLES:
            raise ChareIndexError(f"{proxy!r} has {collection.ndims} dimension(s), so it cannot be sliced by {index}")
        slots: Sequence[int]
        if collection.shape is None:
            slots = [
                slot
                for _, slot, _ in survey(whole_proxy(collection), None)
                if all(map(selects, axes, collection.index_of(slot)))
            ]
            slots = sorted(slots)
        else:
            ranges = [span(axis, extent, collection) for axis, extent in zip(axes, collection.shape, strict=True)]
            slots = ranges[0] if len(ranges) == 1 else list(map(collection.slot_of, product(*ranges)))
        if section is not None:
            slots = [slot for slot in slots if section.has(collection, slot)]
        return self.create([(collection, slots)])

    def split(
        self, proxy: Proxy, count: int, section_func: Callable[[Any], Any] | None, elems: Any | None
    ) -> list[Proxy]:
        collection, _, section = target_of(proxy)
        if count < 1 or (section_func is None) == (elems is None):
            raise CharmlikeError("charm.split needs at least one section, and either section_func or elems")
        members: list[list[tuple[Collection, int]]] = [[] for _ in range(count)]
        if elems is None:
            for own, slot, answer in survey(proxy, section_func):
                for number in answer if isinstance(answer, Iterable) else [answer]:
                    if not hasattr(number, "__index__") or number >= count:
                        raise CharmlikeError(
                            f"section_func gave {number!r} for {own.name_of(slot)}; the sections are 0 to {count - 1}"
                        )
                    if number >= 0:
                        members[number].append((own, slot))
        else:
            elems = list(elems)
            if count == 1 and not (len(elems) == 1 and holds_indexes(elems[0], collection)):
                elems = [elems]
            if len(elems) != count:
                raise CharmlikeError(f"elems lists {len(elems)} sections, not {count}")
            for chosen, indexes in zip(members, elems, strict=True):
                for index in indexes:
                    slot = (section or collection).slot_of(index)
                    if section is not None and not section.has(collection, slot):
                        raise ChareIndexError(f"{collection.name_of(slot)} is not in the section being split")
                    chosen.append((collection, slot))
        for number, chosen in enumerate(members):
            if not chosen:
                raise CharmlikeError(f"section {number} of the split would be empty")
        return [self.create_from(chosen) for chosen in members]

    def combine(self, proxies: Iterable[Proxy]) -> Proxy:
        members: list[tuple[Collection, int]] = []
        for proxy in proxies:
            collection, only, section = target_of(proxy)
            if section is not None:
                members += [(own, slot) for own, slots in section.parts for slot in slots]
            elif only is not None:
                members.append((collection, only))
            elif collection.form == Form.SPARSE:
                members += [(collection, slot) for _, slot, _ in survey(proxy, None)]
            else:
                members += [(collection, slot) for slot in range(collection.size)]
        return self.create_from(members)


def survey(proxy: Proxy, question: Callable[[Any], Any] | None) -> list[tuple[Collection, int, Any]]:
    """Each live member, with what the function says of it."""
    answers = proxy._survey(question, ret=True).get()
    found = []
    for answer in answers if isinstance(answers, list) else [answers]:
        if isinstance(answer, Exception):
            raise answer
        collection, slot, _ = target_of(answer[0])
        assert slot is not None
        found.append((collection, slot, answer[1]))
    return found


def span(axis: Any, extent: int, collection: Collection) -> range:
    if isinstance(axis, slice):
        chosen = range(extent)[axis]
        return chosen if chosen.step > 0 else chosen[::-1]
    if not 0 <= axis < extent:
        raise ChareIndexError(f"index {axis} is out of range for {collection.name}, whose shape is {collection.shape}")
    return range(axis, axis + 1)


def selects(axis: Any, coordinate: int) -> bool:
    """Slicing a sparse array, where negative coordinates are ordinary ones."""
    if not isinstance(axis, slice):
        return bool(coordinate == axis)
    return (
        (axis.start is None or coordinate >= axis.start)
        and (axis.stop is None or coordinate < axis.stop)
        and (coordinate - (axis.start or 0)) % (axis.step or 1) == 0
    )


def holds_indexes(item: object, collection: Collection) -> bool:
    """Whether it is a section's list of indexes, and not one index."""
    if isinstance(item, tuple) and len(item) == collection.ndims and not isinstance(item[0], tuple):
        return False
    return isinstance(item, Iterable)
