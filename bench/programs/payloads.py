"""What the ping-pong cases send, for chares and for their mpi4py twins."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Particle:
    number: int
    position: tuple
    species: str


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
}
