"""What one PE reads back."""

import pickle
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from charmlike.runtime.balance import luggage
from charmlike.runtime.chares.collection import Collection, Directory, Form
from charmlike.runtime.chares.delivery import unpack_call
from charmlike.runtime.chares.element import set_traveller
from charmlike.runtime.chares.proxy import target_of
from charmlike.runtime.checkpoint import store
from charmlike.runtime.checkpoint.futures import future_for, is_owned, renumbered, set_state
from charmlike.runtime.checkpoint.references import Restoring
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.reductions.reducers import install_reducers
from charmlike.runtime.scheduler.services import Services


class Restorer:
    def __init__(self, services: Services, directory: Directory, folder: Path) -> None:
        self.services = services
        self.directory = directory
        self.folder = folder
        self.here, self.pes = services.pe, services.pes
        self.manifest = store.read_manifest(folder)
        self.resized = self.manifest.pes != self.pes
        saved_futures = [id for chunk in self.chunks("future") for id in chunk.key_list()]
        self.future_ids = renumbered(saved_futures, self.manifest.serial, self.pes)

    def chunks(self, kind: str) -> list[store.Chunk]:
        return [chunk for chunk in self.manifest.chunks if chunk.topic[0] == kind]

    def read(self, chunk: store.Chunk) -> Iterator[tuple[int, memoryview]]:
        return store.read(self.folder, self.manifest, chunk)

    def load(self, data: memoryview) -> Any:
        Restoring.directory = self.directory
        Restoring.future = lambda id: future_for(self.directory.futures, self.future_ids.get(id))
        return pickle.loads(data)[0]

    def load_all(self, kind: str) -> Iterator[Any]:
        return (self.load(data) for chunk in self.chunks(kind) for _, data in self.read(chunk))

    def restore(self) -> dict[str, Any]:
        """Everything but open reductions. Returns what belongs to the job as a whole."""
        self.services.scheduler.post.serial = self.manifest.serial + len(self.future_ids)
        condemned = self.restore_collections()
        install_reducers(next(self.load_all("reducers")))
        job: dict[str, Any] = next(self.load_all("job"))
        by_collection: dict[int, list[store.Chunk]] = {}
        for chunk in self.chunks("chare"):
            by_collection.setdefault(chunk.topic[1], []).append(chunk)
        # Groups first, and in the order of their creation, as a chare may hold its PE's member of one.
        for id, chunks in sorted(by_collection.items(), key=lambda item: (not self.is_group(item[0]), item[0])):
            collection = self.directory.collections[id]
            if collection is not None:  # or it is the interactive prompt's, and this job has none
                (self.restore_group if collection.form == Form.GROUP else self.restore_elements)(collection, chunks)
        for collection in condemned:
            self.directory.creator.condemn(collection)
        for chunk in self.chunks("future"):
            if any(is_owned(self.directory.futures, self.future_ids[id]) for id in chunk.key_list()):
                for id, data in self.read(chunk):
                    if is_owned(self.directory.futures, self.future_ids[id]):
                        set_state(future_for(self.directory.futures, self.future_ids[id]), self.load(data))
        return job

    def is_group(self, id: int) -> bool:
        return getattr(self.directory.collections[id], "form", None) == Form.GROUP

    def restore_collections(self) -> list[Collection]:
        """Returns those that were about to be destroyed."""
        condemned = []
        for collection, cls, proxy, sealed, destroyed in self.load_all("collection"):
            collection.chare_class = self.directory.classes.adopt(cls, collection.identity[1])
            collection.created, collection.proxy, collection.sealed = True, proxy, sealed
            condemned += [collection] * destroyed
        self.directory.note_restart(self.manifest.serial)
        return condemned

    def restore_elements(self, collection: Collection, chunks: list[store.Chunk]) -> None:
        homes = self.new_homes(chunks)
        has_map = collection.identity[2]
        elsewhere = {slot: pe for slot, pe in homes.items() if has_map or collection.route(slot) != pe}
        collection.reroute(elsewhere.keys(), elsewhere.values())
        counted = [slot for chunk in chunks if chunk.topic[2] for slot in chunk.key_list()]
        if collection.form != Form.SINGLES:
            collection.seats = sorted(slot for slot in counted if homes[slot] == self.here)
            collection.seat_pes = sorted({homes[slot] for slot in counted})
        for chunk in chunks:
            if self.here in map(homes.__getitem__, chunk.key_list()):
                for slot, data in self.read(chunk):
                    if homes[slot] == self.here:
                        self.restore_chare(collection, slot, data, answers=True)

    def new_homes(self, chunks: list[store.Chunk]) -> dict[int, int]:
        """Each old PE's elements go, in order, to its share of the new PEs; with as many PEs, they stay."""
        slots: dict[int, list[int]] = {}
        for chunk in chunks:
            slots.setdefault(chunk.pe, []).extend(chunk.key_list())
        return {
            slot: (pe * self.pes + rank * self.pes // len(own)) // self.manifest.pes
            for pe, own in slots.items()
            for rank, slot in enumerate(sorted(own))
        }

    def restore_group(self, group: Collection, chunks: list[store.Chunk]) -> None:
        saved = {chunk.pe: chunk for chunk in chunks}
        lost = [pe for pe in saved if pe >= self.pes]
        assert group.proxy is not None
        chosen_pes = target_of(group.proxy)[2] is not None
        if lost and chosen_pes:
            raise CharmlikeError(f"the group of {group.name} was made with onPEs, and needs PE {max(lost)}")
        added = [] if chosen_pes else list(range(self.manifest.pes, self.pes))
        if self.here == 0 and (lost or added):
            self.explain_resizing(group, [saved[pe] for pe in lost])
        if not group.is_builtin:
            group.seat_pes = sorted(saved.keys() - lost) + added
            group.seats = [self.here] if self.here in group.seat_pes else []
        if self.here in saved or self.here in added:
            ((_, data),) = self.read(saved.get(self.here) or saved[min(saved)])
            self.restore_chare(group, self.here, data, answers=self.here in saved)

    def explain_resizing(self, group: Collection, lost: list[store.Chunk]) -> None:
        for chunk in lost:
            ((slot, data),) = self.read(chunk)
            luggage.blank_element(group, slot)
            calls = {name for name, *_ in self.load(data)[0][3]} - {"__init__", "updateGlobals"}
            set_traveller(None)
            if calls:
                raise CharmlikeError(f"{group.name_of(slot)} has yet to run {min(calls)}, so it needs PE {slot}")
        if not group.is_builtin and not hasattr(group.proxy, "procNum"):  # a map has no state of its own
            fate = f"members from PE {self.pes} up are dropped" if lost else "new members are copies of the first"
            print(f"charmlike: the group of {group.name} had {self.manifest.pes} PEs; its {fate}", file=sys.stderr)

    def restore_chare(self, collection: Collection, slot: int, data: memoryview, answers: bool) -> None:
        """Without `answers` it is a copy of another member, and only that one runs their calls."""
        element = luggage.blank_element(collection, slot)
        try:
            (*record, calls, pipes), chare = self.load(data)
        finally:
            set_traveller(None)
        calls = [
            (name, args, keywords, self.future_ids.get(reply, 0) if answers else 0, relayed)
            for name, args, keywords, reply, relayed in calls
            if answers or name in ("__init__", "updateGlobals")
        ]
        if collection.is_builtin:
            member = collection.elements[slot]
            assert member is not None
            if chare is not None:
                member.chare._restore_state(chare)
            for packed in calls:
                self.services.enqueue(unpack_call(member, packed))
            return
        luggage.install(element, (*record, calls, pipes), chare, False)
        if element.unseated:
            self.services.soon(partial(self.directory.teams.catch_up, element))

    def restore_reductions(self) -> None:
        """The new root takes all that had been contributed, and each seat starts from its member's count."""
        parts: dict[int, list[Any]] = {}
        for part in self.load_all("reductions"):
            parts.setdefault(part[0].id, []).append(part)
        for team_parts in parts.values():
            owner = team_parts[0][0]
            if isinstance(owner, Collection):
                if owner.form == Form.GROUP and self.resized:
                    raise CharmlikeError(f"a reduction over {owner.name} is open, so it needs {self.manifest.pes} PEs")
                team = self.directory.teams.of_collection(owner)
            else:
                team = self.directory.teams.of_section(owner) if self.here in owner.pes() else None
            if team is None:
                continue
            oldest = min(current for _, _, current, _ in team_parts)
            counts = {seat: count for _, own, _, _ in team_parts for seat, count in own.items()}
            seats = [(collection.id, slot) for collection, slots in team.parts for slot in slots]
            rounds = [(number - oldest, *rest) for _, _, _, own in team_parts for number, *rest in own]
            team.preload([counts.get(seat, oldest) - oldest for seat in seats], rounds)
