"""Partition the graph of traffic between chares with METIS, so that little of it crosses between PEs."""

import numpy as np
import pymetis

from charmlike.lb.board import Board
from charmlike.lb.loads import Floats, Integers, Loads, Traffic
from charmlike.lb.refining import TOLERANCE
from charmlike.lb.shedding import shed
from charmlike.lb.trading import trade

WEIGHT_TOTAL = 2**29  # Weights are integers, and their sums must fit a METIS built for 32 bits.
SLACK = 0.03  # A placement no worse than a fresh partition by more than this share is kept.


def metis(loads: Loads) -> Integers:
    work = loads.work
    chares = np.flatnonzero(loads.movable)
    board = Board(loads, work, loads.movable)
    if not work[chares].any():
        return loads.placement
    rooms = _rooms(loads.fixed, loads.speeds, work[chares].sum())
    # PEs with little room get no part of their own; they are filled afterwards.
    pes = np.argsort(-rooms, kind="stable")[: min(np.count_nonzero(rooms > rooms.max() / 8), max(1, len(chares) // 2))]
    traffic = _traffic_or_chain(loads)
    parts = _partition(_graph(traffic, loads), work[chares], rooms[pes], loads.round)

    placement = loads.placement.copy()
    placement[chares] = _owners(parts, loads.placement[chares], pes, rooms)[parts]
    peak = board.peak()
    board.adopt(placement)
    # METIS misses its targets when chares are coarse.
    limit = board.floor * (1 + TOLERANCE)
    shed(board, limit, fill=limit, evict=True)
    trade(board, board.floor * (1 + 2 * TOLERANCE))

    cut, new_cut = (
        traffic.bytes[at[traffic.source] != at[traffic.target]].sum() for at in (loads.placement, board.placement)
    )
    return loads.placement if peak <= board.peak() * (1 + SLACK) and cut <= new_cut * (1 + SLACK) else board.placement


metis.needs_traffic = True  # type: ignore[attr-defined]


def _rooms(fixed: Floats, speeds: Floats, work: float) -> Floats:
    """The share of `work` that each PE takes when it is poured over their `fixed` seconds like water."""
    order = np.argsort(fixed)
    level = ((work + (fixed * speeds)[order].cumsum()) / speeds[order].cumsum()).min()
    rooms: Floats = np.maximum(level - fixed, 0) * speeds / work
    rooms[order[0]] = max(rooms[order[0]], 1e-9)
    return rooms


def _traffic_or_chain(loads: Loads) -> Traffic:
    if loads.traffic is not None and loads.traffic.bytes.any():
        return loads.traffic
    chares = np.arange(len(loads.seconds))
    return Traffic(chares[:-1], chares[1:], np.ones(len(chares) - 1))


def _graph(traffic: Traffic, loads: Loads) -> tuple[Integers, Integers, Floats]:
    """The traffic among movable chares as compressed rows, each edge once in each direction."""
    source, target, sizes = traffic
    kept = loads.movable[source] & loads.movable[target] & (source != target) & (sizes > 0)
    vertex, count = loads.movable.cumsum() - 1, np.count_nonzero(loads.movable)
    source, target = vertex[source[kept]], vertex[target[kept]]
    # Summed in one direction and then mirrored, because METIS needs the two weights equal to the last bit.
    edges, edge = np.unique(np.minimum(source, target) * count + np.maximum(source, target), return_inverse=True)
    low, high = np.divmod(edges, count)
    rows, columns = np.concatenate([low, high]), np.concatenate([high, low])
    order = np.argsort(rows, kind="stable")
    weights = np.tile(np.bincount(edge, sizes[kept]).astype(np.float64), 2)
    return np.searchsorted(rows[order], np.arange(count + 1)), columns[order], weights[order]


def _partition(graph: tuple[Integers, Integers, Floats], work: Floats, rooms: Floats, seed: int) -> Integers:
    starts, neighbours, sizes = graph
    shares = (rooms / rooms.sum()).tolist()
    if len(rooms) == 1:
        return np.zeros(len(work), np.int64)
    # A chare heavier than a part would leave other parts empty, which METIS complains of on standard output.
    for _ in range(100):
        if work.max() <= 0.6 * work.sum() * min(shares):
            break
        work = work.clip(work.max() * 1e-6, 0.5 * work.sum() * min(shares))
    result = pymetis.part_graph(
        len(rooms),
        pymetis.CSRAdjacency(starts, neighbours),
        vweights=_whole(work),
        eweights=_whole(sizes) if len(sizes) else None,
        tpwgts=shares,
        options=pymetis.Options(seed=seed % 2**31, ufactor=round(1000 * TOLERANCE)),
    )
    return np.asarray(result.vertex_part, np.int64)


def _whole(weights: Floats) -> Integers:
    return np.asarray(np.ceil(weights / weights.sum() * WEIGHT_TOTAL).clip(1), np.int64)


def _owners(parts: Integers, homes: Integers, pes: Integers, rooms: Floats) -> Integers:
    """A PE for each part: of those with about the room it was cut for, the one that has most of it already."""
    pairs, overlaps = np.unique(parts * len(rooms) + homes, return_counts=True)
    owners = pes.copy()
    part_of = {pe: part for part, pe in enumerate(pes.tolist())}
    decided: set[int] = set()
    for pair in pairs[np.argsort(-overlaps, kind="stable")].tolist():
        part, pe = divmod(pair, len(rooms))
        if part in decided or pe not in part_of or part_of[pe] in decided:
            continue
        other, former = part_of[pe], int(owners[part])
        if abs(rooms[pe] - rooms[former]) <= SLACK * rooms[pe]:
            owners[part], owners[other] = pe, former
            part_of[pe], part_of[former] = part, other
            decided.add(part)
    return owners
