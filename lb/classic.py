"""The strategies that Charm4py programs name. None of them weighs the cost of moving."""

import numpy as np

from charmlike.lb.board import Board
from charmlike.lb.loads import Integers, Loads
from charmlike.lb.refining import rebalance
from charmlike.lb.shedding import deal, shed

OVERLOAD = 0.02


def greedy(loads: Loads) -> Integers:
    board = Board(loads, loads.work, loads.movable)
    deal(board)
    return board.placement


def greedy_refine(loads: Loads) -> Integers:
    return rebalance(Board(loads, loads.work, loads.movable))


def refine(loads: Loads) -> Integers:
    work = loads.work
    best = Board(loads, work, loads.movable)
    # Coarse chares fit nowhere under a tight limit, so the lowest limit that can be met is found by bisection.
    limit = missed = best.floor * (1 + OVERLOAD)
    while best.peak() > missed * (1 + OVERLOAD / 4):
        board = Board(loads, work, loads.movable)
        shed(board, limit, fill=limit, evict=False)
        if board.peak() > limit:
            missed = limit
        best = min(best, board, key=Board.peak)
        limit = (missed + best.peak()) / 2
    return best.placement


def scatter(loads: Loads) -> Integers:
    drawn = np.random.default_rng(loads.round).integers(loads.pes, size=len(loads.placement))
    return np.where(loads.movable, drawn, loads.placement)


def rotate(loads: Loads) -> Integers:
    return (loads.placement + loads.movable) % loads.pes


def stay(loads: Loads) -> Integers:
    return loads.placement


stay.least_gain = np.inf  # type: ignore[attr-defined]
