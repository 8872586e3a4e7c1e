"""Moving chares in a cut. A chare leaves only once its copy is whole on the other PE."""

import gc
import sys
from collections.abc import Iterable
from threading import get_ident
from types import FunctionType, ModuleType
from typing import Any

from charmlike.runtime.balance import luggage
from charmlike.runtime.chares.chare import Chare
from charmlike.runtime.chares.collection import Directory
from charmlike.runtime.chares.delivery import relay
from charmlike.runtime.chares.element import Call, Element
from charmlike.runtime.chares.proxy import whole_proxy
from charmlike.runtime.control.cut import Cut, Script
from charmlike.runtime.control.placement import Placement, Routes
from charmlike.runtime.control.waves import ROOT, Waves
from charmlike.runtime.scheduler.services import FunctionCall, Services

DEEPEST_HOLD, MOST_HELD = 6, 100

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
        self.failures: dict[Element, int] = {}
        self.explained: set[tuple[str, str]] = set()
        self.anchored: dict[Element, int] = {}  # how many live windows each is a member of
        directory.migration = self
        services.listen(self.explain)
        waves.answer_with(self.depart, self.collect, self.commit)

    def arrange(self, element: Element) -> None:
        """It has asked to move, and none of its methods is under way. Its calls wait until it has."""
        if not self.wishing:
            self.cut.request(("move",))
        self.wishing[element] = None

    def anchor(self, element: Element) -> None:
        """It has become a member of a window, whose memory others reach where it is."""
        self.anchored[element] = self.anchored.get(element, 0) + 1

    def weigh_anchor(self, element: Element) -> None:
        if windows := self.anchored.pop(element) - 1:
            self.anchored[element] = windows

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
        held = self.held_elsewhere()
        for element, pe in wanted.items():
            if pe == self.services.pe:
                luggage.stay(element)
            elif element in self.anchored:
                self.tell_user(element, "it is a member of a live window")
                luggage.stay(element)
            elif element.active:
                self.explain_suspended([element])
            elif element.collection.destroyed:
                luggage.stay(element)
            elif id(element.chare) in held:
                self.tell_user(element, "a timer or a thread holds it")
                luggage.stay(element)
            else:
                self.send(element, pe, queued)
        return bool(self.leaving)

    def send(self, element: Element, pe: int, queued: dict[Element, list[Call]]) -> None:
        try:
            luggage.send(element, pe, queued)
        except Exception as error:
            name = None if isinstance(error, MemoryError) else luggage.unpicklable_attribute(element)
            reason = f"its attribute {name!r} cannot be pickled" if name else "pickling it failed"
            self.give_up_on(element, reason, getattr(error, "cause", f"{type(error).__name__}: {error}"))
        else:
            self.leaving[element] = pe
            self.packed.update(queued.get(element, ()))

    def give_up_on(self, element: Element, reason: str, detail: str) -> None:
        """The balancer tries again, ever more rarely."""
        self.failures[element] = element.unmovable = min(128, 2 * self.failures.get(element, 0) or 1)
        self.tell_user(element, reason, f" ({detail})")
        luggage.stay(element)

    def held_elsewhere(self) -> set[int]:
        """The ids of objects that a timer or a thread would still use after their chare has left."""
        tasks = [
            task for task in (*self.scheduler.timers.tasks(), *self.scheduler.frozen) if type(task) is FunctionCall
        ]
        reached: set[int] = set()
        layer: list[Any] = [(task.function, task.args) for task in tasks]
        for thread, frame in sys._current_frames().items():
            caller = None if thread == get_ident() else frame
            while caller is not None:
                layer.append(tuple(caller.f_locals.values()))
                caller = caller.f_back
        for _ in range(DEEPEST_HOLD):
            layer = [held for holder in layer for held in held_by(holder) if id(held) not in reached]
            reached.update(map(id, layer))
        return reached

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
                self.give_up_on(element, "unpickling it failed", reason)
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
            self.failures.pop(element, None)
        return self.scheduler.post.sent != sent

    def explain_suspended(self, elements: Iterable[Element]) -> None:
        waiting = {task.element: task for task in self.scheduler.suspended.values() if isinstance(task, Call)}
        for element in elements:
            if element in waiting:
                self.tell_user(element, f"its coroutine {waiting[element].method.label} is suspended")

    def tell_user(self, element: Element, reason: str, detail: str = "") -> None:
        key = element.collection.name, reason
        if key not in self.explained:
            text = f"charmlike: {element} cannot move, and stays on PE {self.services.pe}: {reason}{detail}"
            if self.services.pe == ROOT:
                self.explain(key, text)
            else:
                self.explained.add(key)
                self.services.tell([ROOT], self.explain, key, text)

    def explain(self, key: tuple[str, str], text: str) -> None:
        if key not in self.explained:
            self.explained.add(key)
            print(f"{text}. Others of its class that stay for this reason are not listed.", file=sys.stderr)


def held_by(holder: Any) -> list[Any]:
    """Not through globals, classes or chares, which lead to everything."""
    if isinstance(holder, FunctionType):
        return [holder.__closure__, holder.__defaults__, holder.__kwdefaults__]
    if isinstance(holder, type | ModuleType | Chare):
        return []
    return gc.get_referents(holder)[:MOST_HELD]
