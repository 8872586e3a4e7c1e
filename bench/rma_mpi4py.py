"""mpi4py's side of bench/rma.py, in the quickest forms that we found: allocated windows and typed, ready buffers."""

import json
from array import array

import numpy as np
from mpi4py import MPI
from rma_timing import KEYS, LARGE, WORDS, microseconds, time_inserts, turns_for

WORLD, WORD = MPI.COMM_WORLD, MPI.INT64_T
UNDER_LOCK_ALL = {
    "put": "win.Put(one, 1, 8); win.Flush(1)",
    "strided_put": "win.Put(few, 1, where); win.Flush(1)",
    "get": "win.Get(one, 1, 8); win.Flush(1)",
    "accumulate": "win.Accumulate(one, 1, 8); win.Flush(1)",
    "fetch_and_op": "win.Fetch_and_op(one, old, 1, 8); win.Flush(1)",
    "compare_and_swap": "win.Compare_and_swap(one, zero, old, 1, 8); win.Flush(1)",
}
LOCKING = {
    "lock": "win.Lock(1); win.Unlock(1)",
    "lock_put": "win.Lock(1); win.Put(one, 1, 8); win.Unlock(1)",
    "shared_lock_get": "win.Lock(1, shared); win.Get(one, 1, 8); win.Unlock(1)",
}
TOGETHER = {"post_wait": "win.Post(other); win.Start(other); win.Complete(); win.Wait()", "fence": "win.Fence()"}


def word(value: int) -> tuple["array[int]", MPI.Datatype]:
    return array("q", [value]), WORD


def time_operations() -> dict[str, float]:
    times = {}
    win = MPI.Win.Allocate(8 * WORDS, 8, comm=WORLD)
    names = {"win": win, "one": word(1), "old": word(0), "zero": word(0), "shared": MPI.LOCK_SHARED}
    names |= {"few": (np.ones(64, np.int64), WORD), "where": (0, 1, WORD.Create_vector(64, 1, 4).Commit())}
    names["other"] = WORLD.Get_group().Incl([1 - WORLD.rank])
    if WORLD.rank == 0:
        win.Lock_all()
        times |= {case: microseconds(statement, names) for case, statement in UNDER_LOCK_ALL.items()}
        for name, words in LARGE.items():
            data = {"data": (np.ones(words, np.int64), WORD)}
            times[f"put_{name}"] = microseconds("win.Put(data, 1); win.Flush(1)", names | data, turns_for(words))
        win.Unlock_all()
        times |= {case: microseconds(statement, names) for case, statement in LOCKING.items()}
    WORLD.Barrier()
    times |= {case: microseconds(statement, names) for case, statement in TOGETHER.items()}
    win.Free()
    return times


def time_table(buckets: int) -> float:
    """The twin of apps/hashtable.py."""
    win = MPI.Win.Allocate(16 * (1 + buckets + KEYS), 8, comm=WORLD)

    def insert(keys: list[int]) -> None:
        window, owners, replace = win, WORLD.size, MPI.REPLACE
        key_word, cell_word, old_word, empty, two = word(0), word(0), word(0), word(0), word(2)
        new, cell, old = key_word[0], cell_word[0], old_word[0]
        for key in keys:
            owner, bucket = key % owners, 2 + key // owners % buckets * 2
            new[0] = key
            window.Compare_and_swap(key_word, empty, old_word, owner, bucket)
            window.Flush(owner)
            if old[0]:
                window.Fetch_and_op(two, old_word, owner, 0)
                window.Flush(owner)
                at = cell[0] = 2 + 2 * buckets + old[0]
                window.Put(key_word, owner, at)
                window.Fetch_and_op(cell_word, old_word, owner, bucket + 1, replace)
                window.Flush(owner)
                window.Put(old_word, owner, at + 1)
                window.Flush(owner)

    win.Lock_all()
    time = time_inserts(WORLD.rank, insert, lambda: np.frombuffer(win, np.int64).fill(0), WORLD.Barrier)
    win.Unlock_all()
    win.Free()
    return time


if __name__ == "__main__":
    results = time_operations() | {"hash_insert": time_table(2 * KEYS)}
    if WORLD.rank == 0:
        print(json.dumps(results))
