"""One balancing round on the root: from the PEs' reports, through a strategy, to moves and a mark in the profile."""

from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from charmlike import lb
from charmlike.balancing import Settings
from charmlike.lb.speeds import revised_speeds
from charmlike.runtime.balance.barrier import MEASURE_FIELDS
from charmlike.runtime.balance.migration import Moves
from charmlike.runtime.balance.rounds import Report
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.pe import Pe

MEASURE = np.dtype(MEASURE_FIELDS)
# First guesses at what moving costs each of the two PEs. Every round that moves something corrects them.
SECONDS_A_ROUND, SECONDS_A_CHARE, SECONDS_A_BYTE = 300e-6, 5e-6, 0.3e-9
SECONDS_BETWEEN_IDLE_MARKS = 0.1


class Planner:
    def __init__(self, pe: Pe, settings: Settings) -> None:
        self.pe = pe
        self.settings = settings
        self.names = settings.strategies or [lb.names.DEFAULT]
        try:
            self.strategies = [lb.strategy_named(name) for name in self.names]
        except ValueError as error:
            raise CharmlikeError(str(error)) from None
        self.needs_traffic = any(map(lb.needs_traffic, self.strategies))
        self.pes = pe.layout.pes
        self.hosts = np.empty(self.pes, np.int64)
        for host, members in enumerate(pe.layout.hosts):
            self.hosts[list(members)] = host
        self.round = 0
        self.speeds = np.ones(self.pes)
        self.background = np.zeros(self.pes)
        self.cost_scale = 1.0
        self.marked_at = 0.0
        self.settled = False  # the last round looked at moved nothing, and found the PEs equally fast
        self.moves_so_far, self.seconds_so_far = 0, 0.0
        self.last: tuple[NDArray[Any], lb.Loads, NDArray[np.int64]] | None = None

    def plan(self, reports: dict[int, Report]) -> Moves:
        strategy = self.strategies[min(self.round, len(self.strategies) - 1)]
        if self.is_foregone(strategy, reports):
            self.round += 1
            return {}
        chares = np.frombuffer(b"".join([report.measures for report in reports.values()]), MEASURE)
        placement = np.repeat(list(reports), [report.chares for report in reports.values()])
        order = np.lexsort((chares["slot"], chares["collection"]))
        chares = chares[order]
        loads = self.loads(chares, placement[order], reports)
        try:
            chosen = lb.place(strategy, loads)
        except lb.BadPlacement as error:
            raise CharmlikeError(str(error)) from None
        self.round += 1
        self.last = chares, loads, chosen

        moves: Moves = {}
        moving = np.flatnonzero(chosen != loads.placement)
        self.settled = not len(moving) and self.speeds.min() == 1
        if len(moving):
            columns = loads.placement, chares["collection"], chares["slot"], chosen
            for pe, collection, slot, target in zip(*(column[moving].tolist() for column in columns), strict=True):
                moves.setdefault(pe, []).append((collection, slot, target))
        elif self.settings.debug or monotonic() > self.marked_at + SECONDS_BETWEEN_IDLE_MARKS:
            self.describe(0, 0.0)
        return moves

    def is_foregone(self, strategy: lb.Strategy, reports: dict[int, Report]) -> bool:
        """Whether the PEs' totals alone show that nothing will move. Short rounds would feel the cost of looking."""
        if not self.settled or self.settings.debug or monotonic() > self.marked_at + SECONDS_BETWEEN_IDLE_MARKS:
            return False
        totals = [report.seconds for report in reports.values()]
        spread = max(totals) - (min(totals) if len(totals) == self.pes else 0)
        return spread < getattr(strategy, "least_gain", 0) * self.cost_scale * SECONDS_A_ROUND

    def loads(self, chares: NDArray[Any], placement: NDArray[np.int64], reports: dict[int, Report]) -> lb.Loads:
        background = np.zeros(self.pes)
        if self.settings.counts_background:
            background[list(reports)] = [report.background for report in reports.values()]
        # Only what two rounds running have seen, so that setting up, or one checkpoint, is not taken for steady work.
        steady, self.background = np.minimum(background, self.background), background
        if self.last is not None and np.array_equal(self.last[0]["slot"], chares["slot"]):
            self.speeds = revised_speeds(self.last[1], placement, chares["seconds"])
        return lb.Loads(
            seconds=chares["seconds"],
            placement=placement,
            movable=chares["movable"] != 0,
            move_seconds=self.cost_scale * (SECONDS_A_CHARE + SECONDS_A_BYTE * chares["size"]),
            background=steady,
            speeds=self.speeds,
            hosts=self.hosts,
            traffic=traffic_between(chares, reports) if self.needs_traffic else None,
            round=self.round,
            round_seconds=self.cost_scale * SECONDS_A_ROUND,
            history=np.where(chares["earlier"] < 0, np.nan, chares["earlier"]),
        )

    def done(self, moved: int, seconds: float) -> None:
        assert self.last is not None
        _, loads, chosen = self.last
        # Half a step, and a bounded one, so that one unlucky pause does not put balancing off for good.
        self.cost_scale *= float(np.clip(seconds / lb.pause_seconds(loads, chosen), 1 / 4, 4)) ** 0.5
        self.describe(moved, seconds)

    def describe(self, moved: int, seconds: float) -> None:
        assert self.last is not None
        chares, loads, chosen = self.last
        before, after = lb.predicted_times(loads, loads.placement), lb.predicted_times(loads, chosen)
        top = int(loads.seconds.argmax()) if len(chares) else None
        self.moves_so_far += moved
        self.seconds_so_far += seconds
        strategy = self.names[min(self.round, len(self.names)) - 1]
        self.marked_at = monotonic()
        self.pe.recorder.mark(
            "balance",
            round=self.round,
            strategy=strategy[:80],
            chares=len(chares),
            before=round(imbalance(before), 4),
            after=round(imbalance(after), 4),
            moves=moved,
            seconds=round(seconds, 6),
            # Running totals stay right when the profile thins the marks out.
            moves_so_far=self.moves_so_far,
            seconds_so_far=round(self.seconds_so_far, 6),
            heaviest=None
            if top is None
            else {"name": self.name_of(chares[top]), "seconds": round(float(loads.seconds[top]), 6)},
        )
        if self.settings.debug:
            print(
                f"{strategy} round {self.round}: moved {moved:,} of {len(chares):,} chares in {seconds * 1e3:.2f} ms; "
                f"the busiest PE had {imbalance(before):.2f}x the mean load, and should have {imbalance(after):.2f}x"
            )
        if self.settings.debug >= 2:
            for pe in range(self.pes):
                print(f"  PE {pe}: {before[pe]:.6f} s -> {after[pe]:.6f} s, at speed {self.speeds[pe]:.2f}")

    def name_of(self, chare: Any) -> str:
        collection = self.pe.directory.collections[int(chare["collection"])]
        return "chare" if collection is None else collection.name_of(int(chare["slot"]))[:60]


def imbalance(times: NDArray[np.float64]) -> float:
    """The busiest PE's time over the mean."""
    return float(times.max() / times.mean()) if times.any() else 1.0


def traffic_between(
    chares: NDArray[Any], reports: dict[int, Report]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    numbers = {key: number for number, key in enumerate(chares[["collection", "slot"]].tolist())}
    edges = [
        (numbers[pair[:2]], numbers[pair[2:]], size)
        for report in reports.values()
        for pair, size in (report.traffic or {}).items()
        if pair[:2] in numbers and pair[2:] in numbers
    ]
    sources, targets, sizes = np.array(edges, np.int64).reshape(-1, 3).T
    return sources, targets, sizes
