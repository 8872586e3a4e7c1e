"""Balance across hosts and then within each, so that only a host's surplus crosses the network."""

import numpy as np

from charmlike.lb.board import Board
from charmlike.lb.classic import greedy_refine
from charmlike.lb.loads import Integers, Loads
from charmlike.lb.refining import if_faster
from charmlike.lb.trading import trade

SLACK = 0.03


def hierarchical(loads: Loads) -> Integers:
    work, fixed = loads.work, loads.fixed
    hosts = np.unique(loads.hosts, return_inverse=True)[1]
    count = int(hosts.max()) + 1
    chares = np.flatnonzero(loads.movable)

    # A host is one fast PE.
    speeds = np.bincount(hosts, loads.speeds)
    home = hosts[loads.placement[chares]]
    background = np.bincount(hosts, fixed * loads.speeds) / speeds
    # Only chares that must leave their PE anyway may leave their host, or others would have to fill their places.
    surplus = (greedy_refine(loads) != loads.placement)[chares]
    destination = greedy_refine(
        Loads(
            seconds=work[chares] / speeds[home], placement=home, movable=surplus, background=background, speeds=speeds
        )
    )

    placement = loads.placement.copy()
    for pes, members in zip(_groups(hosts, count), _groups(destination, count), strict=True):
        residents = chares[members]
        # Newcomers start together on the host's idlest PE, which sheds them to the others.
        start = np.searchsorted(pes, placement[residents])
        stayed = home[members] == destination[members]
        times = fixed[pes] + np.bincount(start[stayed], loads.seconds[residents[stayed]], len(pes))
        start[~stayed] = times.argmin()
        pace = loads.speeds[pes]
        host = Loads(seconds=work[residents] / pace[start], placement=start, background=fixed[pes], speeds=pace)
        placement[residents] = pes[greedy_refine(host)]

    # Chares too coarse for a host's PEs can make its fair share a poor fit.
    board = Board(loads, work, loads.movable)
    peak = board.peak()
    board.adopt(placement)
    trade(board, board.floor * (1 + SLACK))
    board.undo_needless_moves()
    return if_faster(board, peak)


def _groups(labels: Integers, count: int) -> list[Integers]:
    """The positions of each label from 0 to `count`, in order."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1])
