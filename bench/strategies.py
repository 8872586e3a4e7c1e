"""Times the balancing strategies and judges their placements. Exits with 1 if the default misses a target.

python bench/strategies.py [--chares N] [--pes N] [STRATEGY ...]
"""

import argparse
import time
import timeit
from collections.abc import Iterator
from functools import partial

import numpy as np

from charmlike.lb import Loads, names, place, predicted_times, strategy_named

CHARES, PES = 1_000_000, 4096
MOST_SECONDS = 1.0
MOST_IMBALANCE = 0.02
MOST_IDLE_MICROSECONDS = 100


def shapes(chares: int, pes: int) -> Iterator[tuple[str, Loads]]:
    random = np.random.default_rng(0)
    blocks = np.arange(chares) * pes // chares
    uniform = random.uniform(0.5e-3, 1.5e-3, chares)
    alike = random.normal(1e-3, 3e-5, chares)
    spot = alike * (1 + 9 * np.exp(-((np.linspace(-10, 10, chares) - 3) ** 2)))
    speeds = np.where(random.random(pes) < 0.25, random.uniform(0.3, 0.8, pes), 1.0)
    loads = partial(Loads, hosts=np.arange(pes) // 64, move_seconds=2e-5, round_seconds=1e-3)
    yield "uniform", loads(seconds=uniform, placement=blocks)
    yield "uniform, scattered", loads(seconds=uniform, placement=random.integers(pes, size=chares))
    yield "log-normal", loads(seconds=random.lognormal(-7, 1, chares), placement=blocks)
    yield "Pareto", loads(seconds=np.minimum(1 + random.pareto(1.5, chares), chares / pes) * 1e-3, placement=blocks)
    yield "two sizes", loads(seconds=np.where(random.random(chares) < 0.02, 0.05, 1e-3), placement=blocks)
    yield "hot spot", loads(seconds=spot, placement=blocks)
    yield "all on one PE", loads(seconds=uniform, placement=0)
    yield "on half the PEs", loads(seconds=alike, placement=blocks // 2)
    yield (
        "pinned work",
        loads(
            seconds=uniform,
            placement=blocks // 2,
            movable=random.random(chares) > 0.2,
            background=random.uniform(0, 0.4e-3 * chares / pes, pes),
        ),
    )
    yield "slow PEs", loads(seconds=uniform / speeds[blocks], placement=blocks, speeds=speeds)


def placing(name: str, chares: int, pes: int) -> bool:
    print(f"\n{name}: {chares:,} chares on {pes:,} PEs")
    print(f"{'':20}{'seconds':>9}{'over mean':>12}{'after':>9}{'moved':>9}{'off host':>10}{'split pairs':>13}")
    strategy, met = strategy_named(name), True
    for shape, loads in shapes(chares, pes):
        start = time.perf_counter()
        placement = place(strategy, loads)
        seconds = time.perf_counter() - start
        before, after = predicted_times(loads, loads.placement), predicted_times(loads, placement)
        mean = np.average(before, weights=loads.speeds)
        imbalance = after.max() / mean - 1
        print(
            f"{shape:20}{seconds:9.3f}{before.max() / mean - 1:12.1%}{imbalance:9.2%}"
            f"{np.mean(placement != loads.placement):9.1%}"
            f"{np.mean(loads.hosts[placement] != loads.hosts[loads.placement]):10.1%}"
            f"{np.mean(np.diff(placement) != 0):13.1%}"
        )
        met &= bool(seconds < MOST_SECONDS and imbalance <= MOST_IMBALANCE)
    return met


def idling() -> bool:
    print(f"\n{names.DEFAULT} on a balanced program with 3% noise, microseconds a round (median of 20 rounds)")
    print(f"{'chares':>7}{'PEs':>5}{'sizes':>8}{'Loads()':>9}{'place()':>9}")
    strategy, random, met = strategy_named(), np.random.default_rng(0), True
    for chares, pes in [(64, 2), (64, 6), (64, 64), (1000, 2), (1000, 8), (1000, 96)]:
        for sizes, work in [("alike", np.full(chares, 1e-3)), ("mixed", random.uniform(0.2e-3, 2e-3, chares))]:
            placement = place(strategy_named("GreedyLB"), Loads(seconds=work, placement=0, pes=pes))
            times = []
            for _ in range(20):
                seconds, history = work * random.normal(1, 0.03, (2, chares))
                build = partial(Loads, seconds=seconds, history=history, placement=placement, pes=pes)
                calls = build, partial(place, strategy, build())
                times.append([min(timeit.repeat(call, number=10, repeat=3)) * 1e5 for call in calls])
            building, deciding = np.median(times, axis=0)
            print(f"{chares:7}{pes:5}{sizes:>8}{building:9.1f}{deciding:9.1f}")
            met &= bool(deciding < MOST_IDLE_MICROSECONDS)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategies", nargs="*", default=[names.DEFAULT])
    parser.add_argument("--chares", type=int, default=CHARES)
    parser.add_argument("--pes", type=int, default=PES)
    arguments = parser.parse_args()
    met = {name: placing(name, arguments.chares, arguments.pes) for name in arguments.strategies}
    # The targets are the default strategy's at the default size.
    if names.DEFAULT not in met or (arguments.chares, arguments.pes) != (CHARES, PES):
        return 0
    passed = idling() and met[names.DEFAULT]
    print("\nEvery target is met." if passed else "\nA target is missed.")
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
