"""Balancing rounds. Loads go to the root, which decides; only a round that moves something needs a cut."""

from collections.abc import Iterable
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from charmlike.runtime.balance.barrier import Barrier, forget_loads, measure
from charmlike.runtime.balance.migration import Migration, Moves
from charmlike.runtime.chares.collection import Collection, Directory, Form
from charmlike.runtime.chares.element import Element
from charmlike.runtime.control.cut import Cut, Script
from charmlike.runtime.control.waves import ROOT, Waves
from charmlike.runtime.scheduler.services import Services

SECONDS_BETWEEN_SIZINGS = 1.0


class Report(NamedTuple):
    """One PE's measurements since the last round."""

    chares: int
    measures: bytes  # an array of barrier.MEASURE_FIELDS
    seconds: float  # in all user code
    background: float  # seconds in any other user code
    traffic: dict[tuple[int, int, int, int], int] | None  # bytes, by the sender's and receiver's collection and slot


class Planner(Protocol):
    def plan(self, reports: dict[int, Report]) -> Moves:
        """Decide a round from the PEs' reports."""

    def done(self, moved: int, seconds: float) -> None:
        """The job stood still for that long to make that many of the moves."""


class Rounds:
    planner: Planner

    def __init__(self, services: Services, directory: Directory, waves: Waves, cut: Cut, migration: Migration) -> None:
        self.services = services
        self.scheduler = services.scheduler
        self.directory = directory
        self.cut = cut
        self.migration = migration
        self.barrier = Barrier(directory, self)
        self.number = 0
        self.report_due = False
        self.destroyed = 0
        self.sized_at = 0.0
        self.inserting: dict[int, str] = {}  # arrays whose size is not known until ckDoneInserting
        # On the root:
        self.expected = 0
        self.reports: dict[int, Report] = {}
        self.moves: Moves | None = None
        self.backgrounds: dict[int, Report] = {}
        services.listen(self.receive, self.resume, self.expect, self.hold_for, self.note_background)
        waves.answer_with(self.census, self.sample_all)

    # Who takes part

    def expect(self, change: int) -> None:
        if self.services.pe == ROOT:
            self.expected += change
            self.decide()

    def note_insertion(self, array: Collection) -> None:
        if array.id not in self.inserting:
            self.hold_for(array.id, array.name)
            self.services.tell([ROOT], self.hold_for, array.id, array.name)

    def hold_for(self, array: int, name: str) -> None:
        self.inserting[array] = name

    def note_destruction(self) -> None:
        self.destroyed += 1
        self.report_soon()

    def note_end_of(self, array: Collection) -> None:
        """No ckDoneInserting will come for a destroyed array, and only a cut can count the elements that are left."""
        if array.id in self.inserting:
            self.cut.request(("census",))

    def is_alive(self, array: int) -> bool:
        known = self.directory.collections[array]
        return known is not None and not known.destroyed

    def census(self, sealed: set[int], resume: bool) -> int:
        """In a cut that may have changed who is where. Reports that were made before it are void."""
        self.destroyed = 0
        self.inserting = {id: name for id, name in self.inserting.items() if id not in sealed and self.is_alive(id)}
        if resume:
            self.resume()
        self.report_soon()
        return len(self.barrier.members)

    # A round

    def report_soon(self) -> None:
        """The method that called AtSync may go on for a while, and its time counts."""
        if not self.report_due:
            self.report_due = True
            self.services.soon(self.report)

    def report(self) -> None:
        self.report_due = False
        members = list(self.barrier.members)
        destroyed, self.destroyed = self.destroyed, 0
        report = None
        if members and self.barrier.arrived == len(members):
            report = self.sample(members)
            if suspended := self.barrier.suspended():
                self.migration.explain_suspended(suspended)
        if report is not None or destroyed:
            self.services.tell([ROOT], self.receive, self.services.pe, self.number, destroyed, report and tuple(report))

    def sample(self, elements: list[Element]) -> Report:
        resize = perf_counter() > self.sized_at + SECONDS_BETWEEN_SIZINGS
        if resize:
            self.sized_at = perf_counter()
        ticks_per_second = self.scheduler.recorder.ticks_per_second
        measures, ticks = measure(elements, ticks_per_second, resize)
        background = max(0, self.scheduler.load - ticks) / ticks_per_second
        seconds = self.scheduler.load / ticks_per_second
        return Report(len(elements), measures, seconds, background, self.directory.traffic)

    def receive(self, pe: int, number: int, destroyed: int, report: tuple[Any, ...] | None) -> None:
        if number == self.number and self.moves is None:
            self.reports.pop(pe, None)
            if report is not None:
                self.reports[pe] = Report(*report)
        self.expect(-destroyed)

    def decide(self) -> None:
        if self.inserting or not 0 < self.expected == sum(report.chares for report in self.reports.values()):
            return
        reports, self.reports = self.reports, {}
        if moves := self.planner.plan(self.backgrounds | reports):
            self.moves = moves
            self.cut.request(("balance",))
        else:
            self.services.tell(range(1, self.services.pes), self.resume)
            self.resume()

    def resume(self) -> None:
        if not self.barrier.members:  # it sends no report, and must not look idle if it is not
            self.services.tell([ROOT], self.note_background, self.services.pe, self.sample([]).background)
        self.number += 1
        self.start_afresh(self.barrier.members)
        self.barrier.release()

    def start_afresh(self, elements: Iterable[Element]) -> None:
        forget_loads(elements, self.scheduler.recorder.ticks_per_second)
        self.scheduler.load = 0
        if self.directory.traffic is not None:
            self.directory.traffic = {}

    def note_background(self, pe: int, seconds: float) -> None:
        self.backgrounds[pe] = Report(0, b"", seconds, seconds, None)

    def act(self, wanted: set[str], sealed: set[int], busy: set[int]) -> Script[None]:
        """The part of a cut that moves chares."""
        began = perf_counter()
        moves = self.moves if "balance" in wanted else None
        if "periodic" in wanted and not self.expected:
            moves = self.planner.plan(dict(enumerate(Report(*report) for report in (yield (self.sample_all,)))))
            began = perf_counter()
        moved = 0
        if moves or "move" in wanted:
            moved = yield from self.migration.carry_out(moves or {}, busy)
        self.expected = sum((yield self.census, sealed, "balance" in wanted))
        self.reports = {}
        if "balance" in wanted:
            self.moves = None
        if moves:
            self.planner.done(moved, perf_counter() - began)

    # Without AtSync

    def balance_every(self, seconds: float) -> None:
        def look() -> None:
            if self.expected or self.inserting:
                self.balance_every(seconds)
            else:
                self.cut.request(("periodic",), lambda: self.balance_every(seconds))

        if self.services.pe == ROOT:
            self.services.later(seconds, look)

    def sample_all(self) -> tuple[object, ...]:
        collections = [known for known in self.directory.collections.values() if known.form != Form.GROUP]
        elements = [element for known in collections for element in known.elements.values()]
        report = self.sample(elements)
        self.start_afresh(elements)
        return tuple(report)
