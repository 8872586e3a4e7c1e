"""Balancing rounds and migration."""

import time

import numpy as np
from timing import api, median_microseconds, spin, start

charm, Chare, Group, Array, ArrayMap, Future = api.charm, api.Chare, api.Group, api.Array, api.ArrayMap, api.Future


class FirstHalf(ArrayMap):
    def procNum(self, index):
        return index[0] % max(1, charm.numPes() // 2)


class Worker(Chare):
    def __init__(self, seconds, words=0):
        self.seconds = seconds
        self.data = np.ones(words) if words else None
        self.left = self.moves = 0

    def begin(self, rounds, done):
        self.left, self.done = rounds, done
        self.resumeFromSync()

    def resumeFromSync(self):
        if not self.left:
            self.reduce(self.done, self.moves, api.Reducer.sum)
            return
        self.left -= 1
        if self.seconds:
            spin(self.seconds)
        self.AtSync()

    def migrated(self):
        self.moves += 1


def rounds_of(workers, rounds):
    """The moves made so far."""
    done = Future()
    workers.begin(rounds, done)
    return done.get()


def idle_round(rounds=200):
    workers = Array(Worker, 64, args=[0], useAtSync=True)

    def run():
        rounds_of(workers, rounds)
        return rounds

    return run


def moving_round(size, words, rounds):
    workers = Array(Worker, size, args=[0, words], useAtSync=True)
    made = [0]

    def run():
        made.append(rounds_of(workers, rounds))
        assert made[-1] - made[-2] == size * rounds
        return rounds

    return run


def large_against_memcpy(size=8, words=1 << 21):
    """A round's time over that of copying one PE's share, as both PEs send at once."""
    moving = median_microseconds(moving_round(size, words, 4))
    sources, targets = np.ones((size // 2, words)), np.ones((size // 2, words))

    def copy():
        for source, target in zip(sources, targets, strict=True):
            target[:] = source
        return 1

    return moving / median_microseconds(copy)


def over_ideal(size=64, seconds=1e-3, rounds=200):
    """The whole run's time over that of the same work perfectly spread, with all of it starting on half the PEs."""
    workers = Array(Worker, size, args=[seconds], map=Group(FirstHalf), useAtSync=True)
    began = time.perf_counter()
    rounds_of(workers, rounds)
    return (time.perf_counter() - began) / (size * seconds * rounds / charm.numPes())


def needless_moves(rounds=50):
    """Chares moved in all the rounds of a balanced program, plus one so that it can be divided by."""
    return 1 + rounds_of(Array(Worker, 64, args=[200e-6], useAtSync=True), rounds)


start(
    {
        "idle-round": idle_round,
        "moving-round": lambda: moving_round(1000, 0, 10),
        "large-round": lambda: moving_round(8, 1 << 21, 4),
        "large-over-memcpy": large_against_memcpy,
        "over-ideal": over_ideal,
        "needless-moves": needless_moves,
    }
)
