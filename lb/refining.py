"""Balance with few moves, starting from where the chares are."""

from charmlike.lb.board import Board
from charmlike.lb.loads import Integers
from charmlike.lb.shedding import shed
from charmlike.lb.trading import trade

TOLERANCE = 0.01


def rebalance(board: Board, tolerance: float = TOLERANCE) -> Integers:
    """A placement whose slowest PE is within `tolerance` of the floor, if one is found, and never a slower one."""
    before, goal = board.peak(), board.floor * (1 + tolerance)
    if before > goal:
        # A wide tolerance means uncertain loads: a PE filled to its edge would often be the next one overloaded.
        shed(board, board.floor * (1 + tolerance / 2), fill=board.floor * (1 + TOLERANCE / 2), evict=True)
        trade(board, goal)
        board.undo_needless_moves()
    return if_faster(board, before)


def if_faster(board: Board, before: float) -> Integers:
    """Its placement if the slowest PE has gained more than a rounding error, and otherwise the present one."""
    return board.placement if board.peak() < before * (1 - 1e-9) else board.loads.placement
