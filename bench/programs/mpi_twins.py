"""The cases that have a direct form in mpi4py, each in its fastest ordinary spelling."""

import statistics
import sys
import time
from functools import partial

import numpy as np
from grain import metg, work
from mpi4py import MPI
from payloads import PAYLOADS

world = MPI.COMM_WORLD


def timed(run):
    times = []
    for _ in range(6):
        world.Barrier()
        began = time.perf_counter()
        operations = run()
        times.append((time.perf_counter() - began) / operations * 1e6)
    return statistics.median(times[1:])


def pingpong(name):
    hops, payload = PAYLOADS[name]()
    other = 1 - world.rank

    def run():
        for hop in range(hops):
            sends = hop % 2 == world.rank
            if isinstance(payload, np.ndarray):
                world.Send(payload, other) if sends else world.Recv(payload, other)
            else:
                world.send((hop, payload), other) if sends else world.recv(source=other)
        return hops

    return timed(run)


def allreduce(words, rounds):
    mine, total = np.ones(words), np.zeros(words)

    def run():
        for _ in range(rounds):
            world.Allreduce(mine, total)
        assert total[0] == world.size
        return rounds

    return timed(run)


def broadcast(words, rounds):
    data = np.ones(words)

    def run():
        for _ in range(rounds):
            world.Bcast(data)
            world.gather(len(data))
        return rounds

    return timed(run)


def smallest_task():
    neighbours = [rank for rank in (world.rank - 1, world.rank + 1) if 0 <= rank < world.size]
    mine, theirs = np.zeros(1), np.zeros(1)

    def run_steps(length, steps):
        for _ in range(steps):
            mine[0] = work(length)
            for rank in neighbours:
                world.Sendrecv(mine, rank, 0, theirs, rank)

    return metg(run_steps, world.bcast)


CASES = {
    **{name: partial(pingpong, name) for name in PAYLOADS},
    "allreduce": lambda: allreduce(1, 1000),
    "allreduce-64MB": lambda: allreduce(1 << 23, 2),
    "broadcast-16MB": lambda: broadcast(1 << 21, 4),
    "metg": smallest_task,
}

figure = CASES[sys.argv[1]]()
if world.rank == 0:
    print(f"RESULT {sys.argv[1]} {figure:.4f}", flush=True)
