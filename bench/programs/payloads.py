"""What the ping-pong cases send, for chares and for their mpi4py twins."""

from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import date
from enum import Enum
from functools import partial
from math import hypot

import numpy as np


@dataclass
class Particle:
    number: int
    position: tuple
    species: str


@dataclass(slots=True)
class Edge:
    source: int
    target: int
    weight: float


class Side(Enum):
    LEFT = 0
    RIGHT = 1


class Mesh:
    """Leaves its cache behind."""

    def __init__(self, level):
        self.level, self.origin, self.cache = level, [0.0, 0.5], {}

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "cache"}

    def __setstate__(self, state):
        vars(self).update(state, cache={})


Point = namedtuple("Point", "x y")

# Each gives the number of hops and the payload.
PAYLOADS = {
    "float": lambda: (20_000, 0.25),
    "string": lambda: (20_000, "the quick brown fox " * 3),
    "unicode-64KiB": lambda: (500, "déjà vu " * 8192),
    "bytes-1MiB": lambda: (100, bytes(1 << 20)),
    "numpy-scalar": lambda: (10_000, np.float32(2.5)),
    "dataclass": lambda: (10_000, Particle(7, (0.5, 1.5, 2.5), "argon")),
    "dataclasses-1000": lambda: (40, [Particle(n, (n / 2, 1.5, 2.5), "argon") for n in range(1000)]),
    "nested-arrays": lambda: (4000, {"u": np.ones((8, 8)), "v": [np.arange(10), np.zeros(3, "f4")], "step": 3}),
    "array-16KiB": lambda: (5000, np.ones(2048)),
    "array-32MiB": lambda: (6, np.ones(1 << 22)),
    "floats-million": lambda: (4, [n / 7 for n in range(1_000_000)]),
    "dict-10000": lambda: (20, {f"key{n}": n for n in range(10_000)}),
    "words-10000": lambda: (20, [f"word {n * n}" for n in range(10_000)]),
    "tuples-100000": lambda: (4, [(n, n + 1, n / 3) for n in range(100_000)]),
    "records-5000": lambda: (20, [{"id": n, "name": f"user{n}", "scores": [n, 0.5]} for n in range(5000)]),
    "set-10000": lambda: (20, set(range(0, 70_000, 7))),
    "slots-1000": lambda: (40, [Edge(n, n + 1, n / 2) for n in range(1000)]),
    "enum": lambda: (10_000, Side.LEFT),
    "floats-and-enum": lambda: (20, ([n / 7 for n in range(20_000)], Side.RIGHT)),
    "counter-1000": lambda: (100, Counter({f"word{n}": n for n in range(1000)})),
    "defaultdict-1000": lambda: (100, defaultdict(list, {n: [n + 1, n + 2] for n in range(1000)})),
    "ordered-dict": lambda: (5000, OrderedDict(a=1, b=2)),
    "deque-1000": lambda: (200, deque(range(1000))),
    "big-int": lambda: (10_000, 3**100),
    "date": lambda: (10_000, date(2020, 2, 29)),
    "range": lambda: (10_000, range(5, 500)),
    "arrays-1000": lambda: (40, [np.full(3, n / 2) for n in range(1000)]),
    "hooked": lambda: (5000, Mesh(3)),
    "hooked-1000": lambda: (20, [Mesh(n) for n in range(1000)]),
    "floats-and-hooked": lambda: (20, ([n / 7 for n in range(20_000)], Mesh(3))),
    "named-tuples-1000": lambda: (40, [Point(n, n / 2) for n in range(1000)]),
    "rows-100": lambda: (40, [[n * m / 7 for n in range(100)] for m in range(100)]),
    "flags-3000": lambda: (200, [True, False, None] * 1000),
    "tuple-keys-1000": lambda: (100, {(n, n + 1): n / 2 for n in range(1000)}),
    "frozensets-1000": lambda: (40, [frozenset((n, n + 1)) for n in range(1000)]),
    "partial": lambda: (5000, partial(hypot, 3.0)),
    "exception": lambda: (2000, ValueError("out of range")),
    "dtype": lambda: (5000, np.dtype("f4")),
    "datetime64": lambda: (5000, np.datetime64("2020-02-29")),
    "text-array": lambda: (2000, {"names": np.array(["argon", "neon"] * 20)}),
    "object-array": lambda: (1000, {"cells": np.array([1, "two", 3.0] * 100, object)}),
    "masked-array": lambda: (1000, {"field": np.ma.array(np.ones(100), mask=np.arange(100) % 2)}),
    "generator": lambda: (1000, np.random.default_rng(1)),
    "structured-array": lambda: (2000, np.zeros(50, [("x", "f8"), ("id", "i4")])),
    "structured-arrays-200": lambda: (100, np.split(np.zeros(2000, [("x", "f8"), ("id", "i4")]), 200)),
}
