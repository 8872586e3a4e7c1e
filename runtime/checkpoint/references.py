"""Proxies and futures in a checkpoint's pickles. Checkpoints hold the names of the `restored_` functions."""

from collections.abc import Callable
from typing import Any

from charmlike.runtime.chares.collection import Collection, Directory
from charmlike.runtime.chares.proxy import Proxy, proxy_of, section_proxy, target_of, whole_proxy
from charmlike.runtime.chares.sections import Section, pack_section
from charmlike.runtime.checkpoint.futures import id_to_save
from charmlike.runtime.codec.pickling import Pickler
from charmlike.runtime.sync.futures import Future


class CheckpointPickler(Pickler):
    """Writes nothing in the form that messages use, which may change between versions."""

    def __init__(self) -> None:
        super().__init__(lambda _: False)
        self.futures: dict[int, Future[Any]] = {}

    def dumps(self, value: object) -> bytes:
        return self.pack((value,))[0]

    def reduce_instance(self, value: object) -> Any:
        if isinstance(value, Collection):
            return restored_collection, value.identity
        if isinstance(value, Section):
            parts = [(collection, slots, collection.wide) for collection, slots in value.parts]
            return restored_section, (value.id, parts, value.closed)
        if isinstance(value, Proxy):
            collection, slot, section = target_of(value)
            wide = collection.index_of(slot) if slot is not None and collection.is_wide(slot) else None
            return restored_proxy, (section or collection, slot, wide)
        if isinstance(value, Future):
            self.futures[id := id_to_save(value)] = value
            return restored_future, (id, dict(vars(value)))
        return super().reduce_instance(value)


class Restoring:
    """The job that is being read back."""

    directory: Directory
    future: Callable[[int], Future[Any]]


def restored_collection(*identity: Any) -> Collection:
    return Restoring.directory.find(*identity)


def restored_section(id: int, parts: list[tuple[Collection, Any, dict[int, Any]]], closed: bool) -> Section:
    for collection, _, wide in parts:
        collection.wide.update(wide)
    return Restoring.directory.sections.find(id, pack_section([part[:2] for part in parts], closed))


def restored_proxy(target: Collection | Section, slot: int | None, wide: tuple[int, ...] | None) -> Proxy:
    if isinstance(target, Section):
        return section_proxy(target)
    if slot is None:
        return whole_proxy(target)
    if wide is not None:
        target.wide[slot] = wide
    return proxy_of(target, slot)


def restored_future(id: int, attributes: dict[str, Any]) -> Future[Any]:
    future = Restoring.future(id)
    vars(future).update(attributes)
    return future
