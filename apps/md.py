"""Molecular dynamics of a Lennard-Jones droplet, with cells that hold the atoms and pair computes that do the work.

    charmlike run +p4 ++view apps/md.py --checkpoint saved
    charmlike run +p2 apps/md.py +restart saved

In each step a cell sends its positions to a compute for each of its neighbours, and gets forces back. Most of the box
is empty, so a few computes have nearly all the work, and the balancer spreads those over the PEs.

Energy must be conserved, and the last forces must equal a direct sum over all pairs of atoms. Sums are taken in a fixed
order, so the answer has the same bits on any number of PEs, with or without a restart.
"""

import argparse
import hashlib
import itertools

import numpy as np
from numpy.typing import NDArray

from charmlike import Array, Chare, Future, Proxy, Reducer, charm, coro, when

Floats = NDArray[np.float64]
Index = tuple[int, ...]

# An atom is a row of these columns, in units that make its mass, its size and the depth of its well 1.
POSITION, VELOCITY, FORCE = slice(0, 3), slice(3, 6), slice(6, 9)
CUTOFF = 2.5
CELL_SIDE = 5.0  # beyond the cutoff, so that atoms need to change cells only between rounds
STEPS_PER_ROUND = 20
DT = 0.004
OFFSETS = list(itertools.product((-1, 0, 1), repeat=3))
FORWARD = OFFSETS[13:]  # a cell itself, and one of each two opposite neighbours


def shifted(cell: Index, offset: Index, cells: int, sign: int = 1) -> Index:
    return tuple((at + sign * by) % cells for at, by in zip(cell, offset, strict=True))


def interact(these: Floats, those: Floats, box: float) -> tuple[Floats, Floats, float]:
    """The forces on two sets of positions from each other, and their energy. An atom does not act on itself."""
    if not len(these) or not len(those):
        return np.zeros_like(these), np.zeros_like(those), 0.0
    apart = these[:, None] - those
    apart -= box * np.rint(apart / box)
    squares = np.einsum("ijk,ijk->ij", apart, apart)
    near = (squares > 0) & (squares < CUTOFF**2)
    sixth = squares[near] ** -3
    strength = np.zeros_like(squares)
    strength[near] = 24 * sixth * (2 * sixth - 1) / squares[near]
    energy = 4 * (sixth * (sixth - 1) - CUTOFF**-6 * (CUTOFF**-6 - 1)).sum()
    return np.einsum("ij,ijk->ik", strength, apart), -np.einsum("ij,ijk->jk", strength, apart), energy


class Compute(Chare):
    """Element (x, y, z, k) is for cell (x, y, z) and its neighbour at FORWARD[k]."""

    def __init__(self, cells: int) -> None:
        self.box = cells * CELL_SIDE
        self.first: tuple[Proxy, int, Floats] | None = None

    def within(self, cell: Proxy, place: int, positions: Floats) -> None:
        forces, _, energy = interact(positions, positions, self.box)
        cell.add_forces(place, forces, energy / 2)

    def between(self, cell: Proxy, place: int, positions: Floats) -> None:
        """Each of the two cells calls this once a step. `place` is where the cell is to file the answer."""
        if self.first is None:
            self.first = cell, place, positions
            return
        both, self.first = sorted([self.first, (cell, place, positions)], key=lambda side: side[1]), None
        *forces, energy = interact(both[0][2], both[1][2], self.box)
        for (cell, place, _), own in zip(both, forces, strict=True):
            cell.add_forces(place, own, energy / 2)

    def balance(self, done: Future[None]) -> None:
        self.balanced = done
        self.AtSync()

    def resumeFromSync(self) -> None:
        self.reduce(self.balanced)


class Cell(Chare):
    def __init__(self, cells: int, computes: Proxy) -> None:
        self.cells = cells
        self.own_compute = computes[(*self.thisIndex, 0)]
        self.pair_computes = [
            computes[(*origin, k)]
            for k in range(1, len(FORWARD))
            for origin in (self.thisIndex, shifted(self.thisIndex, FORWARD[k], cells, -1))
        ]
        self.round = 0
        self.answers: dict[int, tuple[Floats, float]] = {}
        self.arrivals: dict[Index, Floats] = {}

        # Our part of a warm crystal ball, which lies off the centre of the box.
        box = cells * CELL_SIDE
        line = np.arange(0.5, box, 1.1)
        sites = np.array(list(itertools.product(*(line[line // CELL_SIDE == at] for at in self.thisIndex))))
        sites = sites[np.linalg.norm(sites - 0.35 * box, axis=1) < 0.33 * box]
        self.atoms = np.zeros((len(sites), 9))
        self.atoms[:, POSITION] = sites
        self.atoms[:, VELOCITY] = np.random.default_rng(self.thisIndex).normal(0, 0.7, sites.shape)

    @coro
    def advance(self, steps: int, energies: Future[list[float]]) -> None:
        """Velocity Verlet."""
        self.exchange_atoms()
        potential = self.find_forces()
        for _ in range(steps):
            self.atoms[:, VELOCITY] += DT / 2 * self.atoms[:, FORCE]
            self.atoms[:, POSITION] += DT * self.atoms[:, VELOCITY]
            potential = self.find_forces()
            self.atoms[:, VELOCITY] += DT / 2 * self.atoms[:, FORCE]
        self.reduce(energies, potential + (self.atoms[:, VELOCITY] ** 2).sum() / 2, Reducer.gather)

    def find_forces(self) -> float:
        """Returns our share of the potential energy."""
        me, positions = self.thisProxy[self.thisIndex], self.atoms[:, POSITION].copy()
        self.own_compute.within(me, 0, positions)
        for place, compute in enumerate(self.pair_computes, 1):
            compute.between(me, place, positions)
        self.wait("len(self.answers) == len(OFFSETS)")
        forces, energies = zip(*(self.answers.pop(place) for place in range(len(OFFSETS))), strict=True)
        self.atoms[:, FORCE] = np.sum(forces, axis=0)
        return float(sum(energies))

    def add_forces(self, place: int, forces: Floats, energy: float) -> None:
        self.answers[place] = forces, energy

    def exchange_atoms(self) -> None:
        self.round += 1
        heading = np.sign(self.atoms[:, POSITION] // CELL_SIDE - self.thisIndex)
        self.atoms[:, POSITION] %= self.cells * CELL_SIDE
        for offset in OFFSETS:
            neighbour = self.thisProxy[shifted(self.thisIndex, offset, self.cells)]
            neighbour.add_atoms(self.round, offset, self.atoms[(heading == offset).all(axis=1)])
        self.wait("len(self.arrivals) == len(OFFSETS)")
        self.atoms = np.vstack([self.arrivals.pop(offset) for offset in OFFSETS])

    @when("self.round == round")
    def add_atoms(self, round: int, offset: Index, atoms: Floats) -> None:
        self.arrivals[offset] = atoms

    def contents(self) -> Floats:
        return self.atoms


class Simulation(Chare):
    """A checkpoint saves chares and no stacks, so each round is a call of its own, and all state is in attributes."""

    def __init__(self, args: list[str]) -> None:
        self.options = parse(args)
        cells = self.options.cells
        self.computes = Array(Compute, (cells, cells, cells, len(FORWARD)), args=[cells], useAtSync=True)
        self.cells = Array(Cell, (cells, cells, cells), args=[cells, self.computes])
        self.steps = 0
        self.atom_count = len(self.gather_atoms())
        self.first_energy = self.advance(0)
        print(f"{self.atom_count} atoms in {cells**3} cells, with {cells**3 * len(FORWARD)} computes")
        self.thisProxy.run_round()

    def gather_atoms(self) -> Floats:
        return np.vstack(self.cells.contents(ret=True).get())

    def advance(self, steps: int) -> float:
        """Returns the energy of an atom, on average."""
        energies: Future[list[float]] = Future()
        self.cells.advance(steps, energies)
        self.steps += steps
        return sum(energies.get()) / self.atom_count

    @coro
    def run_round(self) -> None:
        balanced: Future[None] = Future()
        self.computes.balance(balanced)
        balanced.get()
        energy = self.advance(min(STEPS_PER_ROUND, self.options.steps - self.steps))
        charm.counter("energy", energy)
        print(f"step {self.steps}: energy {energy:.5f} an atom, on {charm.numPes()} PEs")
        if not abs(energy - self.first_energy) < 0.01:
            charm.abort(f"the energy began as {self.first_energy:.5f}, and is not conserved")

        if self.steps == self.options.steps:
            self.finish()
        elif self.options.checkpoint:
            charm.checkpoint(self.options.checkpoint, resume=self.thisProxy.run_round)
        else:
            self.thisProxy.run_round()

    def finish(self) -> None:
        atoms = self.gather_atoms()
        if len(atoms) != self.atom_count:
            charm.abort(f"there are {len(atoms)} atoms, and there were {self.atom_count}")
        positions, box = atoms[:, POSITION], self.options.cells * CELL_SIDE
        direct = [interact(some, positions, box)[0] for some in np.array_split(positions, 1 + len(atoms) // 100)]
        error = np.abs(np.vstack(direct) - atoms[:, FORCE]).max()
        if not error < 1e-9:
            charm.abort(f"a force differs from the direct sum by {error:.1e}")
        print(f"Every force matches the direct sum. The state is {hashlib.sha256(atoms.tobytes()).hexdigest()[:12]}")
        charm.exit()


def parse(args: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=args[0], description="Molecular dynamics of a Lennard-Jones droplet.")
    parser.add_argument("--cells", type=int, default=5, help="cells along each side of the box")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--checkpoint", metavar="DIR", help=f"save the job there every {STEPS_PER_ROUND} steps")
    options = parser.parse_args(args[1:])
    if options.cells < 3 or options.steps < 1:
        parser.error("there must be at least 3 cells along a side, and one step")
    return options


if __name__ == "__main__":
    charm.start(Simulation)
