"""Moving chares in a cut. A chare leaves only once its copy is whole on the other PE."""

import sys
from collections.abc import Iterable
from typing import Any

from charmlike.runtime.balance import luggage
from charmlike.runtime.chares.collection import Directory
from charmlike.runtime.chares.delivery import relay
from charmlike.runtime.chares.element import Call, Element
from charmlike.runtime.chares.proxy import whole_proxy
from charmlike.runtime.control.cut import Cut, Script
from charmlike.runtime.control.placement import Placement, Routes
from charmlike.runtime.control.waves import ROOT, Waves
from charmlike.runtime.scheduler.services import FunctionCall, Services

Moves = dict[int, list[tuple[int, int, int]]]  # by PE, its chares' collection ids, slots and new PEs
Failures = dict[tuple[int, int], str]


class Migration:
    def __init__(self, services: Services, directory: Directory, waves: Waves, cut: Cut, placement: Placement) -> None:
        self.services = services
        self.scheduler = services.scheduler
        self.directory = directory
        self.cut = cut
        self.placement = placement
        self.arrivals = luggage.Arrivals(directory)
        self.wishing: dict[Element, None] = {}
        self.leaving: dict[Element, int] = {}
        self.packed: set[Call] = set()
        self.explained: set[tuple[str, str]] = set()
        directory.migration = self
        services.listen(self.explain)
        waves.answer_with(self.depart, self.collect, self.commit)

    def arrange(self, element: Element) -> None:
        """It has asked to move, and none of its methods is under way. Its calls wait until it has."""
        if not self.wishing:
            self.cut.request(("move",))
        self.wishing[element] = None

    def carry_out(self, moves: Moves, busy: set[int]) -> Script[int]:
        """Make those moves, and the ones that chares have asked for. Returns how many were made."""
        if not any((yield self.depart, moves)):
            return 0
        yield from self.cut.land()
        answers = yield (self.collect,)
        routes = [route for arrived, _ in answers for route in arrived]
        if any((yield self.commit, {key: reason for _, failed in answers for key, reason in failed.items()})):
            yield from self.cut.land()
        yield from self.placement.change(routes, busy)
        return sum(len(slots) for _, slots, _ in routes)

    def depart(self, moves: Moves) -> bool:
        wanted: dict[Element, int] = {}
        for collection_id, slot, pe in moves.get(self.services.pe, ()):
            collection = self.directory.collections[collection_id]
            if collection is not None and (element := collection.elements[slot]) is not None and not element.pinned:
                wanted[element] = pe
        wishing, self.wishing = self.wishing, {}
        wanted |= {element: element.wish for element in wishing if not element.destroyed and not element.active}
        if not wanted:
            return False

        queued = luggage.queued_calls(self.scheduler)
        timed = self.chares_with_timers()
        for element, pe in wanted.items():
            if pe == self.services.pe:
                self.stay(element)
            elif element.active:
                self.explain_suspended([element])
            elif element.collection.destroyed:
                self.stay(element)
            elif id(element.chare) in timed:
                self.stay(element, "a timer is to call it")
            else:
                self.send(element, pe, queued)
        return bool(self.leaving)

    def send(self, element: Element, pe: int, queued: dict[Element, list[Call]]) -> None:
        try:
            luggage.send(element, pe, queued)
        except Exception as error:
            element.unmovable = not isinstance(error, MemoryError)
            self.stay(element, self.why_unpicklable(element, error))
        else:
            self.leaving[element] = pe
            self.packed.update(queued.get(element, ()))

    def why_unpicklable(self, element: Element, error: Exception) -> str:
        if not isinstance(error, MemoryError) and (name := luggage.unpicklable_attribute(element)):
            return f"its attribute {name!r} cannot be pickled ({str(error).partition(': ')[2] or error})"
        return f"pickling it raised {type(error).__name__}: {error}"

    def chares_with_timers(self) -> set[int]:
        """A timer holds the object itself, and would call the one left behind."""
        held: list[Any] = []
        for task in (*self.scheduler.timers.tasks(), *self.scheduler.frozen):
            if isinstance(task, FunctionCall):
                cells = getattr(task.function, "__closure__", None) or ()
                held += (getattr(task.function, "__self__", task.function), *task.args, *map(contents_of, cells))
        return set(map(id, held))

    def collect(self) -> tuple[Routes, Failures]:
        arrived, self.arrivals.arrived = self.arrivals.arrived, {}
        failed, self.arrivals.failed = self.arrivals.failed, {}
        here = self.services.pe
        return [(whole_proxy(known), slots, [here] * len(slots)) for known, slots in arrived.items()], failed

    def commit(self, failed: Failures) -> bool:
        """Returns whether any call had to be sent after its chare."""
        sent = self.scheduler.post.sent
        leaving, self.leaving = self.leaving, {}
        packed, self.packed = self.packed, set()
        for element in list(leaving) if failed else ():
            if reason := failed.get((element.collection.id, element.slot)):
                del leaving[element]
                element.unmovable = True
                self.stay(element, reason)
        luggage.queued_calls(self.scheduler)
        staying = []
        for task in self.scheduler.frozen:
            if not isinstance(task, Call) or task.element not in leaving:
                staying.append(task)
            elif task not in packed:  # sent by a __getstate__ or __setstate__
                relay(task, leaving[task.element])
        self.scheduler.frozen = staying
        for element in leaving:
            luggage.retire(element)
        return self.scheduler.post.sent != sent

    def stay(self, element: Element, reason: str | None = None) -> None:
        if reason is not None:
            self.tell_user([element], reason)
        luggage.stay(element)

    def explain_suspended(self, elements: Iterable[Element]) -> None:
        waiting = {task.element: task for task in self.scheduler.suspended.values() if isinstance(task, Call)}
        alike: dict[str, list[Element]] = {}
        for element in elements:
            if element in waiting:
                alike.setdefault(waiting[element].method.label, []).append(element)
        for label, group in alike.items():
            self.tell_user(group, f"its coroutine {label} is suspended")

    def tell_user(self, elements: list[Element], reason: str) -> None:
        key = elements[0].collection.name, reason
        if key not in self.explained:
            text = f"charmlike: {elements[0]} cannot move, and stays on PE {self.services.pe}: {reason}"
            if self.services.pe == ROOT:
                self.explain(key, text)
            else:
                self.explained.add(key)
                self.services.tell([ROOT], self.explain, key, text)

    def explain(self, key: tuple[str, str], text: str) -> None:
        if key not in self.explained:
            self.explained.add(key)
            print(f"{text}. Others of its class that stay for this reason are not listed.", file=sys.stderr)


def contents_of(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None
