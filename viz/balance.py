"""What a run's marks and filters say of balancing, checkpoints and the heaviest chares."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from charmlike.viz.period import Period

MOST_CHARES = 8
LARGEST = 1e15  # facts come from a file, which may hold anything


class HeavyChare(NamedTuple):
    name: str
    pe: int  # where it was last seen
    in_group: bool
    seconds: float
    share: float  # of one PE's time


class Round(NamedTuple):
    at: float  # seconds into the job
    round: int
    strategy: str
    before: float  # the busiest PE's load over the mean, as measured
    after: float  # as predicted
    moves: int
    seconds: float  # for which the job stood still
    moves_so_far: int
    seconds_so_far: float

    @property
    def gain(self) -> float:
        return 1 - self.after / self.before


class Checkpoint(NamedTuple):
    at: float
    folder: str
    seconds: float


def _sane(*numbers: Any) -> bool:
    return all(type(number) in (int, float) and 0 <= number < LARGEST for number in numbers)


def _marks(period: Period, kind: str) -> Iterator[dict[str, Any]]:
    marks = (mark for frame in period.frames for mark in frame.marks if mark["kind"] == kind)
    return (mark["facts"] | {"at": mark["ms"] / 1000} for mark in sorted(marks, key=lambda mark: mark["ms"]))


def rounds(period: Period) -> list[Round]:
    found = [Round(*map(facts.get, Round._fields)) for facts in _marks(period, "balance")]  # type: ignore[arg-type]
    return [one for one in found if type(one.strategy) is str and _sane(*one[:2], *one[3:]) and one.before >= 0.5]


def checkpoints(period: Period) -> list[Checkpoint]:
    marks = _marks(period, "checkpoint")
    return [Checkpoint(m["at"], str(m.get("folder")), m["seconds"]) for m in marks if _sane(m.get("seconds"))]


def heaviest(period: Period) -> tuple[list[HeavyChare], float]:
    """The heaviest first, and the seconds over which they were sampled."""
    chares: dict[str, HeavyChare] = {}
    times: list[float] = []
    for _, states in sorted(period.windows.items()):
        state = states.get("chares")
        for entry in state if isinstance(state, list) else ():
            match entry:
                case [seconds, str(key), str(name), int(pe), bool(group), start, end] if _sane(seconds, start, end):
                    chares[key] = HeavyChare(
                        name, pe, group, seconds + (chares[key].seconds if key in chares else 0), 0
                    )
                    times += start, end
    span = (max(times) - min(times)) / 1000 if times else 0
    ranked = sorted(chares.values(), key=lambda chare: -chare.seconds)[:MOST_CHARES]
    return [chare._replace(share=min(chare.seconds / span, 1)) for chare in ranked if span], span


def summary(whole: list[Round]) -> dict[str, Any] | None:
    if not whole:
        return None
    moving = [one for one in whole if one.moves]
    return {
        "strategy": whole[-1].strategy,
        "rounds": whole[-1].round,
        "moves": whole[-1].moves_so_far,
        "seconds": whole[-1].seconds_so_far,
        "latest": whole[-1]._asdict(),
        "best": max(moving, key=lambda one: one.gain)._asdict() if moving else None,
        "moving": [one._asdict() for one in moving[-5:]],
    }
