"""The ways to place N queens so that none attacks another, by divide and conquer.

    charmlike run +p4 apps/queens.py --size 13

Each node of the search tree is a chare. It creates its children wherever the runtime likes, adds up their counts, and
destroys itself. Below a certain depth a node counts by itself. The total is checked against the published counts.
"""

import argparse
import time
from collections.abc import Iterator
from typing import NamedTuple

from charmlike import Chare, Future, charm, coro

# Sequence A000170 of the On-Line Encyclopedia of Integer Sequences, from N = 0.
KNOWN = (1, 1, 0, 0, 2, 10, 4, 40, 92, 352, 724, 2680, 14200, 73712, 365596, 2279184, 14772512, 95815104)


class Board(NamedTuple):
    """As bits: the columns without a queen, and the squares of the next row that are attacked along each diagonal."""

    columns: int
    left: int = 0
    right: int = 0


def moves(board: Board) -> Iterator[Board]:
    columns, left, right = board
    safe = columns & ~(left | right)
    while safe:
        square = safe & -safe
        safe ^= square
        yield Board(columns ^ square, (left | square) << 1, (right | square) >> 1)


def count_serially(board: Board) -> int:
    return sum(map(count_serially, moves(board))) if board.columns else 1


class Node(Chare):
    @coro
    def __init__(self, board: Board, depth: int, parent: Future[int]) -> None:
        boards = list(moves(board))
        if depth <= 0 or len(boards) < 2:
            parent.send(count_serially(board))
        else:
            counts: Future[list[int]] = Future(len(boards))
            for child in boards:
                Chare(Node, args=[child, depth - 1, counts])
            parent.send(sum(counts.get()))
        self.ckDestroy()


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(prog=args[0], description="Count the solutions of the N queens puzzle.")
    parser.add_argument("--size", type=int, default=12, choices=range(1, len(KNOWN)), metavar="N")
    parser.add_argument("--depth", type=int, default=3, help="rows for which each move gets a chare")
    options = parser.parse_args(args[1:])

    began = time.perf_counter()
    total: Future[int] = Future()
    Chare(Node, args=[Board((1 << options.size) - 1), options.depth, total])
    if total.get() != KNOWN[options.size]:
        charm.abort(f"counted {total.get()} solutions, but there are {KNOWN[options.size]}")
    print(f"{total.get():,} solutions in {time.perf_counter() - began:.2f} s: matches the published count")
    charm.exit()


if __name__ == "__main__":
    charm.start(main)
