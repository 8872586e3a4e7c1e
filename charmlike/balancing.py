"""The balancing options, and what they set up on each PE."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from charmlike.lb import names
from charmlike.runtime.balance.migration import Moves
from charmlike.runtime.balance.rounds import Report
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.pe import Pe

if TYPE_CHECKING:
    from charmlike.planner import Planner


class Settings(NamedTuple):
    strategies: list[str]  # for successive rounds; the last one stays
    debug: float
    counts_background: bool


class LazyPlanner:
    """Planning needs NumPy, which a job that never balances should not have to import."""

    def __init__(self, pe: Pe, settings: Settings) -> None:
        self.pe = pe
        self.settings = settings

    @cached_property
    def planner(self) -> "Planner":
        from charmlike.planner import Planner

        return Planner(self.pe, self.settings)

    def plan(self, reports: dict[int, Report]) -> Moves:
        return self.planner.plan(reports)

    def done(self, moved: int, seconds: float) -> None:
        self.planner.done(moved, seconds)


def configure(pe: Pe, options: dict[str, list[str]]) -> None:
    """If an option is wrong, the job ends before it begins."""
    if "help" in options.get("+balancer", ()):
        if pe.layout.pe == 0:
            print(names.listing())
        pe.ending.finish(0)
        return
    try:
        apply(pe, options)
    except CharmlikeError as error:
        pe.ending.fail(f"charmlike: {error}", error)


def apply(pe: Pe, options: dict[str, list[str]]) -> None:
    settings = Settings(options.get("+balancer", []), number(options, "+LBDebug") or 0, "+LBObjOnly" not in options)
    pe.rounds.planner = lazy = LazyPlanner(pe, settings)
    if settings.strategies and lazy.planner.needs_traffic and "+LBCommOff" not in options:
        pe.directory.traffic = {}
    pe.scheduler.measuring = "+LBOff" not in options
    if (period := number(options, "+LBPeriod")) is not None:
        pe.rounds.balance_every(max(period, 0.001))


def number(options: dict[str, list[str]], name: str) -> float | None:
    if name not in options:
        return None
    try:
        value = float(options[name][-1])
    except ValueError:
        value = -1
    if not 0 <= value < float("inf"):
        raise CharmlikeError(f"{name} needs a number that is not negative, not {options[name][-1]!r}")
    return value
