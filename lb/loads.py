"""What a strategy is told, and what a placement is predicted to cost."""

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Traffic(NamedTuple):
    """Bytes sent from chare to chare. A pair may be listed more than once."""

    source: Integers
    target: Integers
    bytes: Floats


@dataclass(frozen=True, init=False, eq=False)
class Loads:
    """One round's measurements, as read-only arrays. docs/strategies.md describes each.

    `pes` may be left out when `background`, `speeds` or `hosts` gives it. One number stands for an array of it.
    """

    seconds: Floats
    placement: Integers
    pes: int
    movable: NDArray[np.bool_]
    move_seconds: Floats
    background: Floats
    speeds: Floats
    hosts: Integers
    traffic: Traffic | None
    round: int
    round_seconds: float
    history: Floats | None

    def __init__(
        self,
        *,
        seconds: ArrayLike,
        placement: ArrayLike,
        pes: int | None = None,
        movable: ArrayLike = True,
        move_seconds: ArrayLike = 0.0,
        background: ArrayLike = 0.0,
        speeds: ArrayLike = 1.0,
        hosts: ArrayLike = 0,
        traffic: tuple[ArrayLike, ArrayLike, ArrayLike] | None = None,
        round: int = 0,
        round_seconds: float = 0.0,
        history: ArrayLike | None = None,
    ) -> None:
        chares = np.size(seconds)
        pes = _count_pes(background, speeds, hosts) if pes is None else operator.index(pes)
        if pes < 1:
            raise ValueError(f"Loads: pes must be at least 1, not {pes}")
        if not (round >= 0 and 0 <= round_seconds < np.inf):
            raise ValueError(f"Loads: round and round_seconds must be 0 or more, not {round} and {round_seconds}")
        vars(self).update(
            seconds=_amounts("seconds", seconds, chares),
            placement=_indices("placement", placement, chares, pes),
            pes=pes,
            movable=_column("movable", movable, chares, np.bool_),
            move_seconds=_amounts("move_seconds", move_seconds, chares),
            background=_amounts("background", background, pes),
            speeds=_amounts("speeds", speeds, pes),
            hosts=_column("hosts", hosts, pes, np.int64),
            traffic=None if traffic is None else _traffic(*traffic, chares),
            round=operator.index(round),
            round_seconds=float(round_seconds),
            history=None if history is None else _column("history", history, chares, np.float64),
        )
        if np.count_nonzero(self.speeds) < pes:
            raise ValueError(f"Loads: speeds[{self.speeds.argmin()}] is 0, and must be more")

    @property
    def work(self) -> Floats:
        """Each chare's seconds on a PE of full speed."""
        return self.seconds * self.speeds[self.placement]

    @property
    def fixed(self) -> Floats:
        """Each PE's seconds that cannot move: its background and its pinned chares."""
        return self.background + np.bincount(self.placement, self.seconds * ~self.movable, self.pes)


def predicted_times(loads: Loads, placement: ArrayLike) -> Floats:
    """Each PE's seconds in a round like the measured one, were the chares at `placement`."""
    placement = _indices("placement", placement, len(loads.seconds), loads.pes)
    return loads.background + np.bincount(placement, loads.work, loads.pes) / loads.speeds


def pause_seconds(loads: Loads, placement: ArrayLike) -> float:
    """How long the job would stand still to reach `placement`. PEs pack and unpack side by side."""
    placement = _indices("placement", placement, len(loads.seconds), loads.pes)
    moved = np.flatnonzero(placement != loads.placement)
    if not len(moved):
        return 0.0
    costs = loads.move_seconds[moved]
    busy = np.bincount(loads.placement[moved], costs, loads.pes) + np.bincount(placement[moved], costs, loads.pes)
    return loads.round_seconds + float(busy.max())


def _count_pes(*per_pe: ArrayLike) -> int:
    for values in per_pe:
        if np.ndim(values):
            return np.size(values)
    raise ValueError("Loads: give pes, the number of PEs")


def _column(name: str, values: ArrayLike, length: int, dtype: type[np.generic]) -> NDArray[Any]:
    given = np.asarray(values)
    if given.dtype != dtype and given.size and not np.can_cast(given.dtype, dtype, "same_kind"):
        raise ValueError(f"Loads: {name} must hold {dtype.__name__} values, not {given.dtype}")
    if given.ndim and given.shape != (length,):
        raise ValueError(f"Loads: {name} must have shape ({length},), not {given.shape}")
    # A copy, so that the caller may go on adding to its own counters.
    column = np.empty(length, dtype)
    column[:] = given
    column.setflags(write=False)
    return column


def _check_range(name: str, column: NDArray[Any], stop: float) -> None:
    # argmin and argmax find a NaN too, and on short arrays take a fraction of the time of min and max.
    if len(column):
        for index in (column.argmin(), column.argmax()):
            if not 0 <= column[index] < stop:
                raise ValueError(f"Loads: {name}[{index}] is {column[index]}, and must be 0 or more and below {stop}")


def _amounts(name: str, values: ArrayLike, length: int) -> Floats:
    column = _column(name, values, length, np.float64)
    _check_range(name, column, np.inf)
    return column


def _indices(name: str, values: ArrayLike, length: int, stop: int) -> Integers:
    column = _column(name, values, length, np.int64)
    _check_range(name, column, stop)
    return column


def _traffic(source: ArrayLike, target: ArrayLike, sizes: ArrayLike, chares: int) -> Traffic:
    pairs = np.size(source)
    return Traffic(
        _indices("traffic.source", source, pairs, chares),
        _indices("traffic.target", target, pairs, chares),
        _amounts("traffic.bytes", sizes, pairs),
    )
