"""The least that a case could cost, in one plain process: building its value once, or the copies that it needs."""

import sys

import numpy as np
from payloads import PAYLOADS
from timing import median_microseconds, report


def copying(words, copies):
    source, *targets = (np.ones(words) for _ in range(1 + copies))

    def run():
        for target in targets:
            np.copyto(target, source)
        return 1

    return run


def building(name, repeats=20):
    def run():
        for _ in range(repeats):
            PAYLOADS[name]()
        return repeats

    return run


COPIES = {
    "array-32MiB": lambda: copying(1 << 22, 1),
    # One captures the argument at the call, and then each PE makes its own.
    "broadcast-16MB": lambda: copying(1 << 21, 2),
}

name = sys.argv[1]
report(name, median_microseconds(COPIES[name]() if name in COPIES else building(name)))
