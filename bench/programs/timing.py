"""What the benchmark programs share. Each runs unchanged on charmlike and on Charm4py, as RUNTIME says."""

import os
import statistics
import sys
import time
from importlib import import_module

RUNTIME = os.environ.get("RUNTIME", "charmlike")
api = import_module("charm4py" if RUNTIME == "charm4py" else "charmlike")


def report(name, microseconds):
    print(f"RESULT {name} {microseconds:.4f}", flush=True)


def median_microseconds(run, repeats=5):
    """`run()` checks its own result and returns how many operations it did. The first run only warms up."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        operations = run()
        times.append((time.perf_counter() - began) / operations * 1e6)
    return statistics.median(times[1:])


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def start(cases):
    """A case returns its figure, or a `run` to be timed."""

    def main(names):
        for name in names:
            outcome = cases[name]()
            report(name, median_microseconds(outcome) if callable(outcome) else outcome)

    if RUNTIME == "charmlike.run":
        api.run(main, sys.argv[1:], pes=int(os.environ["PES"]))
    else:
        api.charm.start(lambda args: (main(args[1:]), api.charm.exit()))
