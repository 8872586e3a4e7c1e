"""A hash table spread over all PEs, which any of them fills with no help from the others.

    charmlike run +p4 apps/hashtable.py --keys 200000

An insert is one compare-and-swap on the key's bucket. If the bucket is taken, the key goes into a cell claimed from its
owner's overflow heap, and that cell is swapped onto the front of the bucket's chain. The design is that of
Gerstenberger, Besta and Hoefler, "Enabling highly-scalable remote memory access programming with MPI-3 one sided".
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np

from charmlike import Chare, Group, Reducer, Window, charm, coro

# A part is made of pairs of words. The first counts the heap's cells in use. A bucket or a cell is a key and the
# offset of the next cell, and zero stands for none.
EMPTY = 0


class Table:
    def __init__(self, chare: Chare, buckets: int, cells: int) -> None:
        self.window = Window.allocate(chare, 2 * (1 + buckets + cells), np.int64)
        self.owners = len(self.window.members)
        self.buckets = buckets

    def insert(self, keys: list[int]) -> None:
        window, owners, buckets = self.window, self.owners, self.buckets
        for key in keys:
            owner, bucket = key % owners, 2 + key // owners % buckets * 2
            if window.compare_and_swap(key, EMPTY, owner, bucket) != EMPTY:
                cell = 2 + 2 * buckets + window.fetch_and_op(2, owner, 0)
                window.put(key, owner, cell)
                window.put(window.fetch_and_op(cell, owner, bucket + 1, "replace"), owner, cell + 1)
        window.flush_all()

    def chain(self, key: int) -> Iterator[int]:
        """The keys that share a bucket with this one. Inserts must have been ended by a fence."""
        pair, offset = np.empty(2, np.int64), 2 + key // self.owners % self.buckets * 2
        while offset:
            found, offset = self.window.get(pair, key % self.owners, offset).tolist()
            yield found


def keys_of(pe: int, count: int) -> list[int]:
    return [int(key) for key in np.random.default_rng(pe).integers(1, 1 << 60, count)]


class Filler(Chare):
    @coro
    def run(self, count: int) -> None:
        table = Table(self, buckets=2 * count, cells=count + 64)
        keys = keys_of(charm.myPe(), count)
        table.window.fence()
        began = time.perf_counter()
        table.insert(keys)
        table.window.fence()
        seconds = time.perf_counter() - began

        others = keys_of((charm.myPe() + 1) % charm.numPes(), count)[:: 1 + count // 2000]
        missing = sum(key not in table.chain(key) for key in others)
        stored = table.window.local[2::2]
        excess = [int(np.count_nonzero(stored)) - count, sum(stored.tolist()) - sum(keys)]
        if self.allreduce(missing, Reducer.sum).get() or any(
            self.allreduce(more, Reducer.sum).get() for more in excess
        ):
            charm.abort("the table does not hold exactly the keys that were inserted")
        table.window.free()
        if charm.myPe() == 0:
            total = count * charm.numPes()
            print(f"{total:,} inserts, {total / seconds:,.0f} a second: the table matches the keys")
            charm.exit()


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(prog=args[0], description="Fill a distributed hash table.")
    parser.add_argument("--keys", type=int, default=100_000, help="inserted by each PE")
    options = parser.parse_args(args[1:])
    if options.keys < 1:
        parser.error("--keys must be at least 1")
    Group(Filler).run(options.keys)


if __name__ == "__main__":
    charm.start(main)
