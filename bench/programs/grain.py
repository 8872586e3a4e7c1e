"""The minimum effective task granularity (METG) of a one-dimensional stencil of dependent tasks.

As Task Bench defines it: the shortest mean time per task, overheads included, at which the run is still half as
efficient as the tasks alone. There is one column of tasks for each PE, and each task needs its neighbours' last.
"""

import time


def work(length):
    return sum(range(length))


def seconds_of_work(length):
    repeats = max(20, 200_000 // (length + 10))
    times = []
    for _ in range(5):
        began = time.perf_counter()
        for _ in range(repeats):
            work(length)
        times.append((time.perf_counter() - began) / repeats)
    return min(times)


def metg(run_steps, agree=float):
    """`run_steps(length, steps)` runs the stencil. `agree` makes one number of those that several processes found.

    Returns microseconds, interpolated between the lengths tried.
    """
    earlier = None
    for length in (int(1.5**power) for power in range(2, 30)):
        steps = max(200, min(5000, 500_000 // length))
        times = []
        for _ in range(3):
            began = time.perf_counter()
            run_steps(length, steps)
            times.append((time.perf_counter() - began) / steps)
        grain = sorted(times)[1]
        efficiency = agree(seconds_of_work(length) / grain)
        if efficiency >= 0.5:
            if earlier is not None:
                grain -= (grain - earlier[0]) * (efficiency - 0.5) / (efficiency - earlier[1])
            return grain * 1e6
        earlier = grain, efficiency
    raise AssertionError("no task was long enough")
