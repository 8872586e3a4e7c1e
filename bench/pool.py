"""The pool beside multiprocessing.Pool, each on two processes: python bench/pool.py [CASE...]

The status is 1 if a target is missed.
"""

import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import charmlike
from charmlike import charm, coro

PES = 2
REPEATS = 7
LEAST_EFFICIENCY = 0.95
MOST_GROWTH = 4 << 20


@dataclass
class Point:
    x: float
    y: float


def square(x: int) -> int:
    return x * x


def mirror(point: Point) -> Point:
    return Point(point.y, point.x)


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


@coro
def leaves(depth: int) -> int:
    return sum(charm.pool.map(leaves, [depth - 1] * 2)) if depth else 1


class Case(NamedTuple):
    function: Callable[[Any], Any]
    items: list[Any]
    singly: bool = False  # a call for each item, instead of one map


def cases() -> dict[str, Case]:
    return {
        "ten": Case(square, list(range(10))),
        "tiny": Case(square, list(range(5000))),
        "million": Case(square, list(range(1_000_000))),
        "objects": Case(mirror, [Point(x, 0.5) for x in range(20_000)]),
        "arrays": Case(np.negative, [np.ones(1 << 17) for _ in range(100)]),
        "single": Case(square, list(range(5000)), singly=True),
        "1ms": Case(spin, [1e-3] * 400),
        "uneven": Case(spin, [0.1] + [1e-2] * 10 + [1e-4] * 1000),
    }


def median_seconds(run: Callable[[], object]) -> float:
    seconds = []
    for _ in range(REPEATS + 1):
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[1:])


def seconds_for(case: Case, map_all: Callable[..., Any], start_one: Callable[..., Any]) -> float:
    if case.singly:
        return median_seconds(lambda: [call.get() for call in [start_one(case.function, [x]) for x in case.items]])
    return median_seconds(lambda: map_all(case.function, case.items))


def ours(name: str) -> float:
    return seconds_for(cases()[name], charm.pool.map, partial(charm.pool.Task, ret=True))


def nested() -> float:
    return median_seconds(lambda: leaves(12)) / 2**13


def resident() -> int:
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth() -> int:
    """The caller's, in bytes, over half a million single tasks and as many in maps."""
    sizes = []
    for _ in range(550):
        charm.wait([charm.pool.Task(square, [x], ret=True) for x in range(1000)])
        for _ in range(10):
            charm.pool.map(square, range(100))
        sizes.append(resident())
    return sizes[-1] - sizes[49]


def main(names: list[str]) -> int:
    missed = []
    print(f"{'µs per task':12}{'charmlike':>12}{'multiprocessing':>17}{'ratio':>8}")
    for name, case in cases().items():
        if names and name not in names:
            continue
        seconds = charmlike.run(ours, name, pes=PES)
        with multiprocessing.Pool(PES) as pool:
            theirs = seconds_for(case, pool.map, pool.apply_async)
        scale = 1e6 / len(case.items)
        line = f"{name:12}{seconds * scale:12.3f}{theirs * scale:17.3f}{theirs / seconds:8.1f}"
        if case.function is spin:
            efficiency = sum(case.items) / PES / seconds
            print(f"{line}  {efficiency:.1%} efficient")
            met = efficiency >= LEAST_EFFICIENCY
        else:
            print(line)
            met = seconds <= theirs
        if not met:
            missed.append(name)
    if not names or "nested" in names:
        print(f"{'nested':12}{charmlike.run(nested, pes=PES) * 1e6:12.3f}")
    if not names or "memory" in names:
        grown = charmlike.run(growth, pes=PES)
        print(f"a million tasks leave the caller {grown / 1024:.0f} KiB larger")
        if grown > MOST_GROWTH:
            missed.append("memory")
    print(f"missed: {', '.join(missed)}" if missed else "all targets met")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
