"""The least that a case could cost, in one plain process: building its value, its copies, or its own code."""

import sys
from functools import partial
from itertools import starmap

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


def remade(value):
    """By its pickling hooks alone, with no bytes in between."""
    make, args, state = value.__reduce_ex__(5)[:3]
    made = make(*[remade(arg) if isinstance(arg, np.random.BitGenerator) else arg for arg in args])
    if state is not None:
        made.__setstate__(state)
    return made


def calling_hooks(name, repeats=20):
    payload = PAYLOADS[name]()[1]
    objects = list(payload.values()) if type(payload) is dict else payload if type(payload) is list else [payload]

    def run():
        for value in objects * repeats:
            remade(value)
        return repeats

    return run


class Plain:
    turn = 0

    def number(self):
        return 1


def calling_a_method(count=50_000):
    member = Plain()

    def run():
        assert sum(member.number() for _ in range(count)) == count
        return count

    return run


def trying_conditions(count=500):
    """The calls came in reverse order, so after each one, all that are still held are tried."""
    player = Plain()
    held = [(player, turn, count - 1) for turn in reversed(range(count))]

    def run():
        for player.turn in range(count):
            assert any(starmap(lambda self, turn, last: self.turn >= turn, held[: count - player.turn]))
        return count

    return run


FLOORS = {
    "array-32MiB": lambda: copying(1 << 22, 1),
    # One captures the argument at the call, and then each PE makes its own.
    "broadcast-16MB": lambda: copying(1 << 21, 2),
    **{name: partial(calling_hooks, name) for name in ("hooked-1000", "masked-array", "generator")},
    "local-branch": calling_a_method,
    "when-general-500": trying_conditions,
}

name = sys.argv[1]
report(name, median_microseconds(FLOORS[name]() if name in FLOORS else building(name)))
