"""What the two sides of bench/rma.py share."""

import statistics
import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

ONE_HOST = "one-host" in sys.argv
TURNS = 10_000 if ONE_HOST else 200
KEYS = 20_000 if ONE_HOST else 500
LARGE = {"256k": 1 << 15, "4m": 1 << 19, "32m": 1 << 22} if ONE_HOST else {"256k": 1 << 15}  # in words
WORDS = max(LARGE.values())
REPEATS = 7 if ONE_HOST else 15  # enough that one pause of some 70 ms cannot reach the median


def microseconds(statement: str, names: dict[str, Any], turns: int = TURNS) -> float:
    """The names are locals of the timed loop, as they would be in a function."""
    setup = "; ".join(f"{name} = names[{name!r}]" for name in names)
    return (
        statistics.median(timeit.repeat(statement, setup, repeat=REPEATS, number=turns, globals={"names": names}))
        / turns
        * 1e6
    )


def turns_for(words: int) -> int:
    return max(2, TURNS * 400 // words) if ONE_HOST else 5


def time_inserts(
    rank: int, insert: Callable[[list[int]], None], clear: Callable[[], None], fence: Callable[[], None]
) -> float:
    """Both processes insert at once."""
    keys = np.random.default_rng(rank).integers(1, 1 << 60, KEYS).tolist()
    times = []
    for _ in range(3):
        clear()
        fence()
        began = timeit.default_timer()
        insert(keys)
        fence()
        times.append(timeit.default_timer() - began)
    return statistics.median(times) / KEYS * 1e6
