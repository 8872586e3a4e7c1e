"""Analysis inside the tree. A filter sums up a host's PEs once a second, and agents merge the results on the way up."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from charmlike.viz import plugins
from charmlike.viz.frame import OTHER, Names, Table

OUTLIERS = 4  # at each end
EXAMPLES = 4
HEAVIEST = 8


@dataclass(frozen=True)
class Window:
    """One second on one host."""

    pes: list[int]
    activities: list[str]  # "idle", "overhead" and "unknown", then the methods
    shares: NDArray[np.float64]  # by PE and activity; each PE's add up to 1
    chares: Sequence[list[Any]] = ()  # see Chares

    @cached_property
    def busy(self) -> list[float]:
        """Each PE's share of time in methods."""
        busy: list[float] = self.shares[:, OTHER:].sum(axis=1).round(4).tolist()
        return busy


class Filter(Protocol):
    """A state is anything that JSON can hold. Its size should not grow with the number of PEs."""

    name: str

    def measure(self, window: Window) -> Any: ...

    def merge(self, one: Any, other: Any) -> Any:
        """A new state. The order and grouping of merges must not matter."""


class Statistics:
    """How busy the PEs are. Sums are in whole hundredths of a percent, so that they are exact."""

    name = "statistics"

    def measure(self, window: Window) -> dict[str, int]:
        busy = [round(share * 10_000) for share in window.busy]
        squares = sum(share * share for share in busy)
        return {"pes": len(busy), "sum": sum(busy), "squares": squares, "min": min(busy), "max": max(busy)}

    def merge(self, one: dict[str, int], other: dict[str, int]) -> dict[str, int]:
        sums = {key: one[key] + other[key] for key in ("pes", "sum", "squares")}
        return sums | {"min": min(one["min"], other["min"]), "max": max(one["max"], other["max"])}

    @staticmethod
    def result(state: Any) -> dict[str, float] | None:
        """As shares. A state read from a file may be anything, and then there is no result."""
        keys = ("pes", "sum", "squares", "min", "max")
        if not isinstance(state, dict) or not all(_whole(state.get(key), least=key == "pes") for key in keys):
            return None
        mean = state["sum"] / state["pes"]
        deviation = max(state["squares"] / state["pes"] - mean**2, 0) ** 0.5
        figures = {"min": state["min"], "max": state["max"], "mean": mean, "deviation": deviation}
        return {key: value / 10_000 for key, value in figures.items()}


def _whole(value: Any, least: int) -> bool:
    return isinstance(value, int) and least <= value < 1 << 60


class Histogram:
    """How many PEs are 0-5% busy, 5-10% busy, and so on."""

    name = "histogram"

    def measure(self, window: Window) -> list[int]:
        counts = [0] * 20
        for share in window.busy:
            counts[min(int(share * 20), 19)] += 1
        return counts

    def merge(self, one: list[int], other: list[int]) -> list[int]:
        return [a + b for a, b in zip(one, other, strict=True)]


class Outliers:
    """The least and the most busy PEs, as [busy, PE] in rising order."""

    name = "outliers"

    def measure(self, window: Window) -> list[list[float]]:
        return self.merge([[busy, pe] for busy, pe in zip(window.busy, window.pes, strict=True)], [])

    def merge(self, one: list[list[float]], other: list[list[float]]) -> list[list[float]]:
        ranked = sorted(one + other)
        del ranked[OUTLIERS:-OUTLIERS]
        return ranked


class Classes:
    """PEs that behave alike: about equally busy, mostly with the same method.

    Each class is [method, busy to the nearest quarter, PEs, the sum of their busy in percent, the first few of them].
    """

    name = "classes"

    def measure(self, window: Window) -> list[list[Any]]:
        mains = OTHER + window.shares[:, OTHER:].argmax(axis=1)
        singles = [
            [window.activities[main] if busy >= 0.125 else "", round(busy * 4), 1, round(busy * 100), [pe]]
            for pe, busy, main in zip(window.pes, window.busy, mains, strict=True)
        ]
        return self.merge(singles, [])

    def merge(self, one: list[list[Any]], other: list[list[Any]]) -> list[list[Any]]:
        classes: dict[tuple[str, int], tuple[int, int, list[int]]] = {}
        for method, quarter, pes, busy, examples in one + other:
            held = classes.get((method, quarter), (0, 0, []))
            classes[method, quarter] = (held[0] + pes, held[1] + busy, sorted(held[2] + examples)[:EXAMPLES])
        return [[*key, *value] for key, value in sorted(classes.items())]


class Chares:
    """The heaviest chares, each as [seconds, key, name, PE, whether it is in a group, from and until in ms]."""

    name = "chares"

    def measure(self, window: Window) -> list[list[Any]]:
        chares: dict[str, list[Any]] = {}
        for seconds, key, name, pe, in_group, start, end in sorted(window.chares, key=lambda chare: chare[-1]):
            held = chares.get(key, [0, start, end])
            chares[key] = [round(held[0] + seconds, 6), key, name, pe, in_group, min(held[-2], start), end]
        return self.merge(list(chares.values()), [])

    def merge(self, one: list[list[Any]], other: list[list[Any]]) -> list[list[Any]]:
        return sorted(one + other, reverse=True)[:HEAVIEST]


class Filters:
    """The filters of one agent. One that fails is reported once and then left out."""

    def __init__(self, extra: Iterable[Filter] = ()) -> None:
        every: list[Filter] = [Statistics(), Histogram(), Outliers(), Classes(), Chares(), *extra]
        self._filters: dict[str, Filter] = {}
        for each in every:
            name = str(getattr(each, "name", type(each).__name__))
            if self._filters.setdefault(name, each) is not each:
                plugins.warn(f"the filter {type(each).__name__} is left out, as another is already named {name!r}")

    def measure(self, micros: Table, names: Names, chares: Sequence[list[Any]] = ()) -> dict[str, Any]:
        """Each filter's state, from rows of (PE, activity, microseconds)."""
        if not len(micros):
            return {}
        pes = sorted(set(micros[:, 0].tolist()))
        ids = sorted({*range(OTHER + 1), *micros[:, 1].tolist()})
        times = np.zeros((len(pes), len(ids)))
        times[np.searchsorted(pes, micros[:, 0]), np.searchsorted(ids, micros[:, 1])] = micros[:, 2]
        window = Window(pes, [names[number] for number in ids], times / times.sum(axis=1, keepdims=True), chares)
        states = {name: self._guarded(name, lambda each: each.measure(window)) for name in list(self._filters)}
        return {name: state for name, state in states.items() if name in self._filters}

    def merge(self, name: str, one: Any, other: Any) -> Any:
        return self._guarded(name, lambda each: each.merge(one, other)) if name in self._filters else None

    def _guarded(self, name: str, step: Callable[[Filter], Any]) -> Any:
        try:
            # Through JSON, so that a state is the same whether or not it has crossed a link.
            return json.loads(json.dumps(step(self._filters[name]), default=lambda array: array.tolist()))
        except plugins.FAILURES as error:
            plugins.warn(f"the filter {name!r} failed and is left out from now on: {error!r}")
            del self._filters[name]
            return None
