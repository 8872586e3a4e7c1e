"""What one PE reads back."""

import pickle
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from charmlike.runtime.balance import luggage
from charmlike.runtime.balance.packing import NoLocalBranch
from charmlike.runtime.chares.collection import Collection, Directory, Form
from charmlike.runtime.chares.delivery import unpack_call
from charmlike.runtime.chares.element import Element, set_traveller
from charmlike.runtime.checkpoint import store
from charmlike.runtime.checkpoint.futures import future_for, is_owned, renumbered, set_state
from charmlike.runtime.checkpoint.references import Restoring
from charmlike.runtime.checkpoint.regrouping import MERGE, RESET, SETTING_UP, Member, Regrouping
from charmlike.runtime.checkpoint.saving import seats_of
from charmlike.runtime.control.waves import ROOT
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.reductions.reducers import install_reducers
from charmlike.runtime.scheduler.services import Services
from charmlike.runtime.tracebacks import format_error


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
        self.hooks: list[tuple[Element, str, tuple[Any, ...]]] = []  # for groups that change size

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
        # The interactive prompt's group is missing if this job has no prompt.
        known = {found: by_collection[id] for id in sorted(by_collection) if (found := self.directory.collections[id])}
        # Groups come first, as a chare may hold its PE's member of one.
        self.restore_groups({group: chunks for group, chunks in known.items() if group.form == Form.GROUP})
        for collection, chunks in known.items():
            if collection.form != Form.GROUP:
                self.restore_elements(collection, chunks)
        for collection in condemned:
            self.directory.creator.condemn(collection)
        for chunk in self.chunks("future"):
            if any(is_owned(self.directory.futures, self.future_ids[id]) for id in chunk.key_list()):
                for id, data in self.read(chunk):
                    if is_owned(self.directory.futures, self.future_ids[id]):
                        set_state(future_for(self.directory.futures, self.future_ids[id]), self.load(data))
        return job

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

    def restore_groups(self, groups: dict[Collection, list[store.Chunk]]) -> None:
        """One whose member holds another group's is tried again after the others."""
        missing: NoLocalBranch | None = None
        postponed = {}
        for group, chunks in groups.items():
            try:
                self.restore_group(group, {chunk.pe: chunk for chunk in chunks})
            except NoLocalBranch as error:
                missing, postponed[group] = error, chunks
        if missing is not None:
            if len(postponed) == len(groups):
                raise missing
            self.restore_groups(postponed)

    def restore_group(self, group: Collection, saved: dict[int, store.Chunk]) -> None:
        change = Regrouping(group, saved.keys(), self.manifest.pes, self.pes)
        # This PE's own member is unpickled last, in case its __setstate__ sets something of the PE's.
        if self.here == ROOT and (change.dropped or change.added):
            change.check(self.saved_member(group, chunk) for chunk in saved.values())
        inherited = [self.saved_member(group, saved[pe]).chare for pe in change.inherited_by(self.here)]
        if not group.is_builtin:
            group.seat_pes = change.kept + change.added
            group.seats = [self.here] if self.here in group.seat_pes else []
        if self.here in saved or self.here in change.added:
            ((_, data),) = self.read(saved.get(self.here) or saved[min(saved)])
            member = self.restore_chare(group, self.here, data, answers=self.here in saved)
            if member.chare is not None:
                self.hooks += [(member, MERGE, (other,)) for other in inherited if other is not None]
                if self.here in change.added and hasattr(change.cls, RESET):
                    self.hooks.append((member, RESET, ()))

    def saved_member(self, group: Collection, chunk: store.Chunk) -> Member:
        ((slot, data),) = self.read(chunk)
        element, (*_, calls, _), chare = self.load_chare(group, slot, data)
        return Member(slot, chare, {name for name, *_ in calls}, luggage.has_unread_items(element))

    def load_chare(self, collection: Collection, slot: int, data: memoryview) -> tuple[Element, Any, Any]:
        """An element that is not live yet, its record and its object."""
        element = luggage.blank_element(collection, slot)
        try:
            record, chare = self.load(data)
        finally:
            set_traveller(None)
        return element, record, chare

    def restore_chare(self, collection: Collection, slot: int, data: memoryview, answers: bool) -> Element:
        """Without `answers` it is a copy of another member, and only that one runs their calls."""
        element, (*record, calls, pipes), chare = self.load_chare(collection, slot, data)
        calls = [
            (name, args, keywords, self.future_ids.get(reply, 0) if answers else 0, relayed)
            for name, args, keywords, reply, relayed in calls
            if answers or name in SETTING_UP
        ]
        if collection.is_builtin:
            member = collection.elements[slot]
            assert member is not None
            if chare is not None:
                member.chare._restore_state(chare)
            for packed in calls:
                self.services.enqueue(unpack_call(member, packed))
            return member
        luggage.install(element, (*record, calls, pipes), chare, False)
        if element.unseated:
            self.services.soon(partial(self.directory.teams.catch_up, element))
        return element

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
            rounds = [(number - oldest, *rest) for _, _, _, own in team_parts for number, *rest in own]
            team.preload([counts.get(seat, oldest) - oldest for seat in seats_of(team)], rounds)

    def finish(self) -> None:
        """Once every PE has everything back, so that messages may be sent."""
        for team in self.directory.teams.table.values():
            team.advance(True)
        for member, name, args in self.hooks:
            try:
                getattr(member.chare, name)(*args)
            except Exception as error:
                raise CharmlikeError(f"{member}.{name} failed:\n{format_error(error)}") from None
