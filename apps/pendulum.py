"""The period of a pendulum over many lengths and amplitudes: a parameter sweep on the pool.

    charmlike run +p4 apps/pendulum.py

Each task integrates one swing. A long pendulum released near the top takes many times more steps than a short one, and
the pool evens that out. Each period is checked against the exact formula.
"""

import argparse
import itertools
import math
import time
from typing import NamedTuple

from charmlike import charm

GRAVITY = 9.80665
STEP = 1e-4  # seconds


class Pendulum(NamedTuple):
    length: float  # metres
    amplitude: float  # radians


def simulated_period(pendulum: Pendulum) -> float:
    """Four times the time from release to the lowest point, by the leapfrog method."""
    pull = GRAVITY / pendulum.length
    angle, steps = pendulum.amplitude, 0
    speed = -pull * math.sin(angle) * STEP / 2
    while angle + speed * STEP > 0:
        angle += speed * STEP
        speed -= pull * math.sin(angle) * STEP
        steps += 1
    return 4 * (steps * STEP - angle / speed)


def exact_period(pendulum: Pendulum) -> float:
    """The elliptic integral, as an arithmetic-geometric mean."""
    high, low = 1.0, math.cos(pendulum.amplitude / 2)
    while high - low > 1e-15:
        high, low = (high + low) / 2, math.sqrt(high * low)
    return 2 * math.pi * math.sqrt(pendulum.length / GRAVITY) / high


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(prog=args[0], description="The period of a pendulum, over a grid of parameters.")
    parser.add_argument("--points", type=int, default=60, help="values of each parameter")
    points = parser.parse_args(args[1:]).points
    if points < 1:
        parser.error("--points must be at least 1")
    shares = [(point + 1) / points for point in range(points)]
    pendulums = [Pendulum(10 * long, 3.1 * wide) for long, wide in itertools.product(shares, shares)]

    began = time.perf_counter()
    periods = charm.pool.map(simulated_period, pendulums)
    seconds = time.perf_counter() - began
    print(f"{len(periods):,} periods from {min(periods):.3f} to {max(periods):.3f} s in {seconds:.2f} s")

    for pendulum, period in zip(pendulums, periods, strict=True):
        if not math.isclose(period, exact_period(pendulum), rel_tol=1e-5):
            charm.abort(f"{pendulum} has a period of {exact_period(pendulum)} s, not {period} s")
    print("every period matches the exact formula")
    charm.exit()


if __name__ == "__main__":
    charm.start(main)
