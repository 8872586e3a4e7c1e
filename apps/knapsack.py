"""The best load for a knapsack, by branch and bound: an irregular search that ends by quiescence.

    charmlike run +p4 apps/knapsack.py

Nobody knows how many branches there will be, so the search is over when the job falls quiet. Priorities make each PE
try its most promising branch first, and every better load prunes the others. Dynamic programming checks the answer.
"""

import argparse
import random
import time
from typing import NamedTuple

from charmlike import Chare, Group, charm


class Item(NamedTuple):
    weight: int
    value: int


class Searcher(Chare):
    """A branch is a load made of some of the items before `position`. Bit i of `chosen` says whether it has item i."""

    def __init__(self, items: list[Item], grain: int) -> None:
        self.items = sorted(items, key=lambda item: item.value / item.weight, reverse=True)
        self.grain = grain
        self.best_value = self.best_chosen = self.visited = 0
        self.random = random.Random(self.thisIndex)

    def bound(self, position: int, room: int, value: int) -> int:
        """What the branch could reach if an item could be cut."""
        for weight, worth in self.items[position:]:
            if weight > room:
                return value + worth * room // weight
            room, value = room - weight, value + worth
        return value

    def explore(self, position: int, room: int, value: int, chosen: int) -> None:
        branches = [(position, room, value, chosen)]
        known = self.best_value
        for _ in range(self.grain):
            if not branches:
                break
            position, room, value, chosen = branches.pop()
            self.visited += 1
            self.improve(value, chosen)
            if self.bound(position, room, value) > self.best_value:
                weight, worth = self.items[position]
                branches.append((position + 1, room, value, chosen))
                if weight <= room:
                    branches.append((position + 1, room - weight, value + worth, chosen | 1 << position))
        if self.best_value > known:
            self.thisProxy.improve(self.best_value, self.best_chosen)
        for position, room, value, chosen in branches:
            # The lowest priority number runs first. A positive one waits for calls without any, such as `improve`.
            shortfall = 1 + sum(item.value for item in self.items) - self.bound(position, room, value)
            searcher = self.thisProxy[self.random.randrange(charm.numPes())]
            searcher.explore(position, room, value, chosen, prio=shortfall)

    def improve(self, value: int, chosen: int) -> None:
        if value > self.best_value:
            self.best_value, self.best_chosen = value, chosen

    def outcome(self) -> tuple[list[Item], int]:
        return [item for position, item in enumerate(self.items) if self.best_chosen >> position & 1], self.visited


def best_value_serially(items: list[Item], capacity: int) -> int:
    best = [0] * (capacity + 1)
    for weight, value in items:
        best[weight:] = [max(without, rest + value) for without, rest in zip(best[weight:], best, strict=False)]
    return best[capacity]


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(prog=args[0], description="The best load for a knapsack.")
    parser.add_argument("--items", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--grain", type=int, default=500, help="branches that a call visits before it shares the rest")
    options = parser.parse_args(args[1:])
    if options.grain < 1:
        parser.error("--grain must be at least 1")

    # Values that follow the weights closely make the search hard.
    generator = random.Random(options.seed)
    items = [Item(weight, weight + 100) for weight in generator.choices(range(1, 1000), k=options.items)]
    capacity = sum(item.weight for item in items) // 2

    began = time.perf_counter()
    searchers = Group(Searcher, args=[items, options.grain])
    searchers[0].explore(0, capacity, 0, 0)
    charm.waitQD()
    outcomes = searchers.outcome(ret=True).get()
    load, visits = outcomes[0][0], [visited for _, visited in outcomes]
    print(f"visited {sum(visits):,} branches in {time.perf_counter() - began:.2f} s; by PE: {visits}")

    weight, value = sum(item.weight for item in load), sum(item.value for item in load)
    if weight > capacity or value != best_value_serially(items, capacity):
        charm.abort(f"a load of weight {weight} and value {value} is not the best for a capacity of {capacity}")
    print(f"{len(load)} items of weight {weight} and value {value}: matches the serial solution")
    charm.exit()


if __name__ == "__main__":
    charm.start(main)
