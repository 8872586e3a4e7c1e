"""Whole programs that are bound by small messages."""

import random

from grain import metg, work
from timing import api, start

charm, Chare, Group, Array, Future, Reducer = api.charm, api.Chare, api.Group, api.Array, api.Future, api.Reducer
when = api.when


class Column(Chare):
    def begin(self, length, steps, done):
        here = self.thisIndex
        self.length, self.steps, self.done = length, steps, done
        self.neighbours = [self.thisProxy[pe] for pe in (here - 1, here + 1) if 0 <= pe < charm.numPes()]
        self.step, self.missing = -1, len(self.neighbours)

    def advance(self):
        self.step += 1
        self.missing = len(self.neighbours)
        if self.step == self.steps:
            self.reduce(self.done)
            return
        value = work(self.length)
        for neighbour in self.neighbours:
            neighbour.hear(self.step, value)

    @when("self.step == step")
    def hear(self, step, value):
        self.missing -= 1
        if not self.missing:
            self.advance()


def smallest_task():
    columns = Group(Column)

    def run_steps(length, steps):
        columns.begin(length, steps, done := Future(), awaitable=True).get()
        columns.advance()
        done.get()

    return metg(run_steps)


class Vertex(Chare):
    def __init__(self, size):
        dice = random.Random(self.thisIndex[0])
        self.edges = [(self.thisProxy[dice.randrange(size)], dice.randint(1, 9)) for _ in range(5)]
        self.edges.append((self.thisProxy[(self.thisIndex[0] + 1) % size], 9))
        self.distance = None

    def forget(self):
        self.distance = float("inf")

    def reach(self, distance):
        if distance < self.distance:
            self.distance = distance
            for vertex, length in self.edges:
                vertex.reach(distance + length)

    def farthest(self, done):
        self.reduce(done, self.distance, Reducer.max)


def shortest_paths(size=5000):
    vertices = Array(Vertex, size, args=[size])
    answers = set()

    def run():
        vertices.forget(awaitable=True).get()
        vertices[0].reach(0)
        charm.waitQD()
        vertices.farthest(done := Future())
        answers.add(done.get())
        assert len(answers) == 1 and max(answers) < 9 * size
        return 1

    return run


start({"metg": smallest_task, "shortest-paths": shortest_paths})
