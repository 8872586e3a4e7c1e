"""The strategies that Charm4py programs name. None of them weighs the cost of moving."""

import heapq

import numpy as np

from charmlike.lb.loads import Integers, Loads


def greedy(loads: Loads) -> Integers:
    work, placement = loads.work, loads.placement.copy()
    times = sorted(zip((loads.fixed_work(loads.movable) / loads.speeds).tolist(), range(loads.pes), strict=True))
    chares = np.flatnonzero(loads.movable)
    for chare in chares[np.argsort(-work[chares])]:
        time, pe = times[0]
        heapq.heapreplace(times, (time + work[chare] / loads.speeds[pe], pe))
        placement[chare] = pe
    return placement


def scatter(loads: Loads) -> Integers:
    drawn = np.random.default_rng(loads.round).integers(loads.pes, size=len(loads.placement))
    return np.where(loads.movable, drawn, loads.placement)


def rotate(loads: Loads) -> Integers:
    return (loads.placement + loads.movable) % loads.pes


def stay(loads: Loads) -> Integers:
    return loads.placement
