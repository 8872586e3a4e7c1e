"""Steady heat flow in a square plate, by Jacobi iteration on many more blocks than there are PEs.

    charmlike run +p4 ++view apps/jacobi.py

The top edge is hot and the others are cold. Each block swaps edges with its neighbours and relaxes its own points. The
plate is heated in a new place for each case, and each answer is checked against a serial NumPy solution.
"""

import argparse
import itertools
import time

import numpy as np
from numpy.typing import NDArray

from charmlike import Array, Channel, Chare, Future, Reducer, charm, coro

Grid = NDArray[np.float64]
Line = tuple[int | slice, int | slice]  # the index of a row or column

SWEEPS_PER_CHECK = 50
COOLING = 0.002  # the share of its heat that a point loses to the air in one sweep
ALL = slice(1, -1)
# For the neighbour in each direction: our points that it needs, and the ghost points that it fills.
SIDES: dict[tuple[int, int], tuple[Line, Line]] = {
    (-1, 0): ((1, ALL), (0, ALL)),
    (1, 0): ((-2, ALL), (-1, ALL)),
    (0, -1): ((ALL, 1), (ALL, 0)),
    (0, 1): ((ALL, -2), (ALL, -1)),
}


def heating(case: int, rows: Grid, columns: Grid) -> Grid:
    """The heat put in at these coordinates, which run from 0 to 1: a spot that moves from case to case."""
    row, column = 0.5 + 0.3 * np.sin(case), 0.5 + 0.3 * np.cos(case)
    return np.asarray(0.01 * np.exp(-100 * ((rows[:, None] - row) ** 2 + (columns - column) ** 2)))


def sweep(grid: Grid, heat: Grid) -> Grid:
    """The next values of the points inside the border of `grid`."""
    return (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) * ((1 - COOLING) / 4) + heat


class Block(Chare):
    def __init__(self, size: int, blocks: int) -> None:
        row, column = self.thisIndex
        coordinates = np.array_split(np.linspace(0, 1, size), blocks)
        self.rows, self.columns = coordinates[row], coordinates[column]
        self.neighbours = [
            (Channel(self, self.thisProxy[row + down, column + right]), edge, ghosts)
            for (down, right), (edge, ghosts) in SIDES.items()
            if 0 <= row + down < blocks and 0 <= column + right < blocks
        ]

    def reset(self, case: int) -> None:
        self.heat = heating(case, self.rows, self.columns)
        self.grid = np.zeros((len(self.rows) + 2, len(self.columns) + 2))
        if self.thisIndex[0] == 0:
            self.grid[0] = 1.0

    @coro
    def relax(self, done: Future[None]) -> None:
        for _ in range(SWEEPS_PER_CHECK):
            for channel, edge, _ghosts in self.neighbours:
                channel.send(self.grid[edge])
            for channel, _edge, ghosts in self.neighbours:
                self.grid[ghosts] = channel.recv()
            self.before = self.grid[ALL, ALL].copy()
            self.grid[ALL, ALL] = sweep(self.grid, self.heat)
        self.reduce(done)

    def residual(self, result: Future[float]) -> None:
        self.reduce(result, float(np.abs(self.grid[ALL, ALL] - self.before).max()), Reducer.max)

    def temperatures(self) -> Grid:
        return self.grid[ALL, ALL]


class Checker(Chare):
    def solve_serially(self, case: int, size: int, sweeps: int) -> Grid:
        coordinates = np.linspace(0, 1, size)
        heat = heating(case, coordinates, coordinates)
        grid = np.zeros((size + 2, size + 2))
        grid[0] = 1.0
        for _ in range(sweeps):
            grid[ALL, ALL] = sweep(grid, heat)
        return grid[ALL, ALL]


def parse(args: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=args[0], description="Steady heat flow in a square plate.")
    parser.add_argument("--size", type=int, default=384, help="points along each side")
    parser.add_argument("--blocks", type=int, help="blocks along each side (default: at least 4 blocks for each PE)")
    parser.add_argument("--tolerance", type=float, default=1e-5, help="stop when no point changes by more in a sweep")
    parser.add_argument("--seconds", type=float, default=30, help="go on to new cases for this long")
    options = parser.parse_args(args[1:])
    if options.blocks is None:
        options.blocks = min(options.size, int(np.ceil(2 * np.sqrt(charm.numPes()))))
    if not 1 <= options.blocks <= options.size:
        parser.error("--blocks must be between 1 and --size")
    if not options.tolerance > 0:
        parser.error("--tolerance must be positive")
    return options


def main(args: list[str]) -> None:
    options = parse(args)
    size, blocks = options.size, options.blocks
    plate = Array(Block, (blocks, blocks), args=[size, blocks])
    checker = Chare(Checker, onPE=charm.numPes() - 1)
    print(f"{size} x {size} points in {blocks * blocks} blocks on {charm.numPes()} PEs")

    end = time.monotonic() + options.seconds
    for case in itertools.count():
        with charm.phase("solve"):
            plate.reset(case)
            sweeps, residual = 0, np.inf
            while residual > options.tolerance:
                relaxed: Future[None] = Future()
                plate.relax(relaxed)
                relaxed.get()
                largest: Future[float] = Future()
                plate.residual(largest)
                sweeps, residual = sweeps + SWEEPS_PER_CHECK, largest.get()
                charm.counter("residual", residual)

        with charm.phase("check"):
            parts = plate.temperatures(ret=True).get()
            answer = np.block([parts[row * blocks : (row + 1) * blocks] for row in range(blocks)])
            error = np.abs(answer - checker.solve_serially(case, size, sweeps, ret=True).get()).max()
        if not error < 1e-12:
            charm.abort(f"case {case} differs from the serial solution by {error:.1e}")
        print(
            f"case {case}: converged in {sweeps} sweeps, hottest point {answer.max():.4f}, matches the serial solution"
        )
        if time.monotonic() > end:
            charm.exit()


if __name__ == "__main__":
    charm.start(main)
