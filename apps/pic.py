"""A star cluster drifts through a periodic box: a one-dimensional particle-in-cell code whose work will not stay even.

    charmlike run +p4 ++view apps/pic.py

Each patch of the grid pushes the particles that are in it, so the PEs that hold the cluster do most of the work. After
a few seconds of that the patches begin to call AtSync, and the balancer follows the cluster from then on.

No particle may be lost, momentum must be conserved, and a sample of the particles must stay, bit for bit, where a
serial push through the same forces puts them.
"""

import argparse
import time

import numpy as np
from numpy.typing import NDArray

from charmlike import Array, Channel, Chare, Future, Proxy, Reducer, charm, coro

Floats = NDArray[np.float64]

# Particles are the columns of an array with these rows. The box has length 1 and mass 1.
POSITION, VELOCITY, TRACER = range(3)  # a tracer is numbered from 1, and any other particle has 0
CELLS_PER_PATCH = 16
STEPS_PER_ROUND = 40
CLUSTER_MASS, CLUSTER_START, CLUSTER_WIDTH, CLUSTER_SPEED, CLUSTER_DISPERSION = 0.85, 0.2, 0.06, 1.0, 0.5
GRAVITY = 4 * CLUSTER_DISPERSION**2 / (CLUSTER_MASS * CLUSTER_WIDTH)  # just enough to hold the cluster together


def locate(particles: Floats, cells: int) -> tuple[NDArray[np.intp], Floats]:
    """Each particle's cell, and how far across it the particle is."""
    scaled = particles[POSITION] * cells
    cell = scaled.astype(np.intp)
    return cell, scaled - cell


def push(particles: Floats, force: Floats, dt: float) -> None:
    """One leapfrog step. `force` has a value at each edge of each cell."""
    cell, across = locate(particles, len(force) - 1)
    particles[VELOCITY] += dt * (force[cell] + across * np.diff(force)[cell])
    particles[POSITION] += dt * particles[VELOCITY]


def wrap(particles: Floats) -> Floats:
    particles[POSITION] = particles[POSITION] % 1 % 1  # the first rounds a tiny negative number up to 1
    return particles


def solve(deposits: list[Floats]) -> Floats:
    """The force of gravity, from the mass that each patch has put on the edges of its cells."""
    patches = np.array(deposits)
    patches[:, 0] += np.roll(patches[:, -1], 1)
    mass = patches[:, :-1].ravel()
    excess = (mass - mass.mean()) / mass.sum()
    force = -GRAVITY * (excess.cumsum() - excess / 2)
    force -= force.mean()
    return np.asarray(np.append(force, force[0]))


class Patch(Chare):
    def __init__(self, patches: int, total: int) -> None:
        (self.number,) = self.thisIndex
        self.cells = patches * CELLS_PER_PATCH
        self.first_cell = self.number * CELLS_PER_PATCH
        self.left = Channel(self, self.thisProxy[(self.number - 1) % patches])
        self.right = Channel(self, self.thisProxy[(self.number + 1) % patches])

        random = np.random.default_rng(self.number)
        edges = np.array([self.number, self.number + 1]) / patches
        (share,) = np.diff(np.tanh((edges - CLUSTER_START) / CLUSTER_WIDTH)) / 2
        bound, free = round(total * CLUSTER_MASS * share), 1 + round(total * (1 - CLUSTER_MASS) / patches)
        self.particles = np.zeros((3, bound + free))
        self.particles[POSITION] = random.uniform(edges[0], edges[1], bound + free)
        self.particles[VELOCITY, :bound] = random.normal(CLUSTER_SPEED, CLUSTER_DISPERSION, bound)
        self.particles[VELOCITY, bound:] = random.normal(0, 2 * CLUSTER_DISPERSION, free)
        self.particles[TRACER, 0] = self.number + 1

    def deposit(self, result: Future[list[Floats]]) -> None:
        cell, across = locate(self.particles, self.cells)
        cell -= self.first_cell
        to_the_right = np.bincount(cell, across, CELLS_PER_PATCH)
        to_the_left = np.bincount(cell, minlength=CELLS_PER_PATCH) - to_the_right
        self.reduce(result, np.append(to_the_left, 0) + np.append(0, to_the_right), Reducer.gather)

    @coro
    def step(self, force: Floats, dt: float, result: Future[list[Floats]]) -> None:
        push(self.particles, force, dt)
        cell = self.particles[POSITION] * self.cells
        goes_left, goes_right = cell < self.first_cell, cell >= self.first_cell + CELLS_PER_PATCH
        self.left.send(wrap(self.particles[:, goes_left]))
        self.right.send(wrap(self.particles[:, goes_right]))
        staying = self.particles.compress(~(goes_left | goes_right), axis=1)
        self.particles = np.hstack([staying, self.left.recv(), self.right.recv()])
        self.deposit(result)

    def balance(self, done: Future[None]) -> None:
        """A plain method, called between steps: a chare cannot move while a coroutine of its own is suspended."""
        self.balanced = done
        self.AtSync()

    def resumeFromSync(self) -> None:
        self.reduce(self.balanced)

    def census(self) -> tuple[int, int, float, Floats]:
        tracers = self.particles[:, self.particles[TRACER] > 0]
        return charm.myPe(), self.particles.shape[1], self.particles[VELOCITY].sum(), tracers


class Census:
    def __init__(self, patches: Proxy) -> None:
        pes, counts, momenta, tracers = zip(*patches.census(ret=True).get(), strict=True)
        self.count = sum(counts)
        self.mean_velocity = sum(momenta) / self.count
        self.imbalance = np.bincount(pes, counts).max() * charm.numPes() / self.count
        self.tracers = np.hstack(tracers)
        self.tracers = self.tracers[:, self.tracers[TRACER].argsort()]

    def check(self, expected: "Census") -> None:
        if self.count != expected.count:
            charm.abort(f"there are {self.count} particles, and there were {expected.count}")
        if not abs(self.mean_velocity - expected.mean_velocity) < 1e-9:
            charm.abort(f"the mean velocity went from {expected.mean_velocity} to {self.mean_velocity}")
        if not np.array_equal(self.tracers, expected.tracers):
            charm.abort("the tracers are not where a serial push puts them")


def parse(args: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=args[0], description="A drifting star cluster, by particle-in-cell.")
    parser.add_argument("--particles", type=int, default=150_000 * charm.numPes(), help="default: 150,000 for each PE")
    parser.add_argument("--patches", type=int, default=24 * charm.numPes(), help="default: 24 for each PE")
    parser.add_argument("--seconds", type=float, default=30, help="how long to run")
    parser.add_argument("--balance-after", type=float, default=8, metavar="SECONDS", help="when to begin balancing")
    options = parser.parse_args(args[1:])
    if options.patches < 3 or options.particles < options.patches:
        parser.error("there must be at least 3 patches, and a particle for each")
    return options


def main(args: list[str]) -> None:
    options = parse(args)
    dt = min(1e-4, 0.05 / options.patches)  # no particle may cross a whole patch in one step
    patches = Array(Patch, options.patches, args=[options.patches, options.particles], useAtSync=True)
    expected = Census(patches)
    print(f"{expected.count:,} particles in {options.patches} patches on {charm.numPes()} PEs")
    deposits: Future[list[Floats]] = Future()
    patches.deposit(deposits)

    start = reported_at = time.monotonic()
    steps = reported_steps = 0
    while True:
        balancing = time.monotonic() - start >= options.balance_after
        if balancing:
            balanced: Future[None] = Future()
            patches.balance(balanced)
            balanced.get()
        with charm.phase("balanced" if balancing else "not balanced"):
            for _ in range(STEPS_PER_ROUND):
                force = solve(deposits.get())
                deposits = Future()
                patches.step(force, dt, deposits)
                push(expected.tracers, force, dt)
                wrap(expected.tracers)
            deposits.get()
        steps += STEPS_PER_ROUND
        census = Census(patches)
        census.check(expected)

        now = time.monotonic()
        if now > reported_at + 1:
            milliseconds = 1e3 * (now - reported_at) / (steps - reported_steps)
            charm.counter("ms a step", milliseconds)
            print(
                f"{now - start:3.0f} s, balancing {'on: ' if balancing else 'off:'} {milliseconds:5.1f} ms a step; "
                f"the busiest PE has {census.imbalance:.2f}x its share of the particles"
            )
            reported_at, reported_steps = now, steps
        if now > start + options.seconds:
            print(f"After {steps} steps, momentum is conserved and every tracer matches the serial push")
            charm.exit()


if __name__ == "__main__":
    charm.start(main)
