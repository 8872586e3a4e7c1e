"""Broadcasts, reductions, sections and creation."""

import numpy as np
from timing import api, start

charm, Chare, Group, Array, Future, Reducer = api.charm, api.Chare, api.Group, api.Array, api.Future, api.Reducer
coro = api.coro


def longest(words):
    return max(words, key=len)


Reducer.addReducer(longest)


class Member(Chare):
    def __init__(self, created=None):
        if created is not None:
            self.reduce(created)

    def give(self, done, value, reducer, section=None):
        self.reduce(done, value, getattr(Reducer, reducer), section)

    def size_of(self, value):
        return len(value)

    def number(self):
        return 1

    @coro
    def agree(self, rounds, shape):
        mine = np.ones(shape) if shape else 1.0
        for _ in range(rounds):
            total = self.allreduce(mine, Reducer.sum).get()
        return float(np.ravel(total)[0])


def allreduce(size, shape, rounds):
    members = Array(Member, size) if size else Group(Member)

    def run():
        assert set(members.agree(rounds, shape, ret=True).get()) == {size or charm.numPes()}
        return rounds

    return run


def reduction(size, value, reducer, check, rounds, halved=False):
    members = Array(Member, size)
    section = charm.split(members, 1, elems=[[(i,) for i in range(0, size, 2)]])[0] if halved else None

    def run():
        for _ in range(rounds):
            (section or members).give(done := Future(), value, reducer, section)
            assert check(done.get())
        return rounds

    return run


def broadcast(value, rounds):
    members = Group(Member)

    def run():
        for _ in range(rounds):
            assert members.size_of(value, ret=True).get() == [len(value)] * charm.numPes()
        return rounds

    return run


def results(size=10_000):
    members = Array(Member, size)

    def run():
        assert sum(members.number(ret=True).get()) == size
        return size

    return run


def creation(size=20_000):
    def run():
        Array(Member, size, args=[created := Future()])
        created.get()
        return size

    return run


def insertion(size=5000):
    def run():
        members = Array(Member, ndims=2)
        for number in range(size):
            members.ckInsert((number, 1))
        members.ckDoneInserting()
        assert sum(members.number(ret=True).get()) == size
        return size

    return run


def splitting(size=1000, rounds=5):
    members = Array(Member, size)

    def run():
        for _ in range(rounds):
            assert len(charm.split(members, 4, quarter)) == 4
        return rounds

    return run


def slicing(rounds=20):
    members = Array(Member, (40, 40))

    def run():
        for row in range(rounds):
            assert sum(members[row : row + 4, 10:30].number(ret=True).get()) == 80
        return rounds

    return run


def group_creation(rounds=200):
    def run():
        for _ in range(rounds):
            Group(Member, args=[created := Future()])
            created.get()
        return rounds

    return run


def local_branch(count=50_000):
    members = Group(Member)
    charm.awaitCreation(members)

    def run():
        assert sum(members.ckLocalBranch().number() for _ in range(count)) == count
        return count

    return run


def quarter(member):
    return member.thisIndex[0] % 4


start(
    {
        "allreduce": lambda: allreduce(0, None, 2000 // charm.numPes()),
        "allreduce-2d": lambda: allreduce(16, (4, 4), 300),
        "allreduce-64MB": lambda: allreduce(0, (1 << 23,), 2),
        "gather": lambda: reduction(1000, (1, "a"), "gather", lambda got: len(got) == 1000, 10),
        "custom-reducer": lambda: reduction(1000, "word", "longest", lambda got: got == "word", 10),
        "list-sum": lambda: reduction(1000, [1, 2, 3], "sum", lambda got: got[2] == 3000, 10),
        "array-max": lambda: reduction(200, np.arange(1000.0), "max", lambda got: got[999] == 999, 10),
        "logical": lambda: reduction(1000, True, "logical_and", bool, 10),
        "gather-arrays": lambda: reduction(200, np.ones(500), "gather", lambda got: len(got) == 200, 10),
        "section-sum": lambda: reduction(1000, 1, "sum", lambda got: got == 500, 10, halved=True),
        "broadcast-small": lambda: broadcast("abc", 2000 // charm.numPes()),
        "broadcast-16MB": lambda: broadcast(np.ones(1 << 21), 4),
        "broadcast-results": results,
        "array-creation": creation,
        "insertion": insertion,
        "split": splitting,
        "slicing": slicing,
        "group-creation": group_creation,
        "local-branch": local_branch,
    }
)
