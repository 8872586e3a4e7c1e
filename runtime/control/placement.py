"""Changing routes in a cut, and giving reductions their members' new seats."""

from collections.abc import Iterable
from functools import partial

from charmlike.runtime.chares.collection import Collection, Directory, Form
from charmlike.runtime.chares.element import Element
from charmlike.runtime.chares.proxy import Proxy, target_of, whole_proxy
from charmlike.runtime.control.cut import Script
from charmlike.runtime.control.waves import Waves
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.scheduler.services import Services

Routes = list[tuple[Proxy, list[int], list[int]]]  # collections, with some of their slots and those slots' PEs


class Placement:
    def __init__(self, services: Services, directory: Directory, waves: Waves) -> None:
        self.services = services
        self.directory = directory
        self.teams = directory.teams
        self.unsettled: set[int] = set()  # the collections whose seats are not where their elements are
        self.displaced: list[Element] = []
        waves.answer_with(self.open_teams, self.insertions, self.publish, self.reseat)

    def find_open_teams(self) -> Script[set[int]]:
        return set().union(*(yield (self.open_teams,)))

    def seal(self, arrays: set[int], busy: set[int]) -> Script[None]:
        """Make reductions count every element inserted so far, and reach each directly."""
        if clash := arrays & busy:
            name = self.directory.collections[min(clash)].name
            raise CharmlikeError(f"ckDoneInserting was called again on {name} while a reduction over it was open")
        routes = yield self.insertions, arrays
        yield from self.change([route for part in routes for route in part], busy, arrays)

    def change(self, routes: Routes, busy: set[int], sealed: Iterable[int] = ()) -> Script[None]:
        """Publish where elements now are. `busy` are the teams with open reductions, which keep their seats."""
        occupied = yield self.publish, routes, busy, set(sealed)
        seat_pes = {id: [pe for pe, ids in enumerate(occupied) if ids.get(id)] for id in occupied[0]}
        if seat_pes:
            yield self.reseat, seat_pes, set(sealed)

    def open_teams(self) -> set[int]:
        return {team.id for team in self.teams.table.values() if len(team.rounds)}

    def insertions(self, arrays: set[int]) -> Routes:
        known = filter(None, map(self.directory.collections.__getitem__, arrays))
        return [(whole_proxy(array), list(array.away), list(array.away.values())) for array in known]

    def publish(self, routes: Routes, busy: set[int], sealed: set[int]) -> dict[int, bool]:
        """Returns the collections that can be seated anew, each with whether it has seats here."""
        for proxy, slots, pes in routes:
            collection = target_of(proxy)[0]
            for slot, pe in zip(slots, pes, strict=True):
                if pe == self.services.pe and (element := collection.elements[slot]) is not None:
                    seats = dict.fromkeys({collection.id, *busy}, collection.route(slot))
                    element.seats = seats | (element.seats or {})
                    self.displaced.append(element)
                collection.away.pop(slot, None)
            collection.reroute(slots, pes)
            if collection.form != Form.SINGLES:
                self.unsettled.add(collection.id)
        self.directory.sections.forget_routes()

        collections = [self.directory.collections[id] for id in self.unsettled - busy]
        settling = {known.id: known for known in collections if known is not None and not known.destroyed}
        self.unsettled &= busy
        for team in self.teams.table.values():
            if team.id in settling or not (team.id in busy or isinstance(team.owner, Collection)):
                self.teams.disband(team)
        for element in self.displaced:
            kept = {id: pe for id, pe in (element.seats or {}).items() if id in busy}
            element.seats = kept or None
        self.displaced = [element for element in self.displaced if element.seats and element.chare is not None]
        for id, known in settling.items():
            for element in known.local_members() if id in sealed else ():
                element.counted = True
            known.seats = [element.slot for element in known.local_members() if element.counted]
        return {id: bool(known.seats) for id, known in settling.items()}

    def reseat(self, seat_pes: dict[int, list[int]], sealed: set[int]) -> None:
        for id, pes in seat_pes.items():
            collection = self.directory.collections[id]
            collection.seat_pes = pes
            for element in collection.local_members():
                element.rank = -1
            if id in sealed:
                collection.sealed = True
                self.services.soon(partial(self.count_in, collection.local_members()))
                for messages in collection.early.values():
                    self.directory.scheduler.mailbox.replay(messages)
                collection.early.clear()

    def count_in(self, elements: list[Element]) -> None:
        """Once the cut is over, and every PE has its seats, send what the new elements have contributed."""
        for element in elements:
            self.teams.catch_up(element)
