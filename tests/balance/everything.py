"""Takes a checkpoint with one of everything under way, and checks that all of it is there when the job resumes.

The folder format1 was written by `charmlike run +p3 everything.py format1`. It names these classes and functions.
"""

import numpy as np

from charmlike import Array, ArrayMap, Channel, Chare, Future, Group, Reducer, charm, coro, readonlies, when

SPARSE = [(-3, 1), (0, 0), (2**70, 5)]
spread = None


def longest(words):
    return max(words, key=len)


def joined(parts):
    return sorted(item for part in parts for item in part)


Reducer.addReducer(longest)


class Backwards(ArrayMap):
    def procNum(self, index):
        return (-1 - index[0]) % charm.numPes()


class Member(Chare):
    def __init__(self):
        self.values = np.full(50, hash(self.thisIndex) % 1000)
        self.log = []
        self.turn = 0

    def mergeOnRestart(self, other):
        assert (other.values == other.thisIndex).all()

    def resetOnRestart(self):
        self.__init__()

    def state(self):
        assert (self.values == hash(self.thisIndex) % 1000).all()
        return self.thisIndex, self.log

    def globals(self):
        return readonlies.title, spread

    def note(self, item, *, twice=False):
        self.log += [item] * (1 + twice)
        return item

    @when("self.turn == turn")
    def in_turn(self, turn):
        self.turn += 1
        return self.note(turn)

    def give(self, callback, value, reducer, section=None):
        self.reduce(callback, value, getattr(Reducer, reducer), section)

    def connect(self, other, *items):
        self.channel = Channel(self, other)
        for item in items:
            self.channel.send(item)

    def send(self, item):
        self.channel.send(item)

    @coro
    def receive(self, count):
        return [self.channel.recv() for _ in range(count)]

    def sync(self, done):
        self.done = done
        self.AtSync()

    def resumeFromSync(self):
        self.reduce(self.done, self.migratable, Reducer.gather)

    def make_future(self):
        self.future = Future()
        return self.future

    @coro
    def read_future(self):
        return self.future.get()


class Main(Chare):
    def __init__(self, args):
        last = charm.numPes() - 1
        readonlies.title = "saved"
        charm.thisProxy.updateGlobals({"spread": [1, 2]})
        charm.thisProxy.addReducer(joined, awaitable=True).get()
        self.dense = Array(Member, (2, 3))
        self.mapped = Array(Member, 4, map=Group(Backwards), useAtSync=True)
        self.sparse = Array(Member, ndims=2)
        for index in SPARSE:
            self.sparse.ckInsert(index, onPE=last)
        self.sparse.ckDoneInserting()
        self.group, self.single, self.gone = Group(Member), Chare(Member, onPE=last), Array(Member, 3)
        self.gone[1].ckDestroy()
        self.row = self.dense[1, :]
        self.union = charm.combine(self.mapped[2:], self.single)
        self.dense[0, 0].migrate(last)

        self.held = self.single.in_turn(1, ret=True)
        self.dense[1, 2].connect(self.sparse[SPARSE[2]], "first", "second")
        self.sparse[SPARSE[2]].connect(self.dense[1, 2])
        self.mapped[0].connect(self.mapped[3], "not yet joined")
        self.sums, self.word, self.synced = [Future(), Future()], Future(), Future()
        for future in self.sums:
            self.dense[:, :2].give(future, 1, "sum")  # over the whole array
        self.dense[1, 0].give(self.word, "a long word", "longest", self.row)
        self.mapped[1].setMigratable(False)
        self.mapped[:2].sync(self.synced)
        self.full, self.half, self.far = Future(), Future(2), self.single.make_future(ret=True).get()
        self.full.send("full")
        self.half.send("half")
        charm.waitQD()

        self.dense.note("queued", twice=True)
        self.queued = self.dense[0, 1].note("asked", ret=True)
        self.young = Array(Member, 2)
        charm.checkpoint(args[1], resume=self.thisProxy.resume)

    @coro
    def resume(self):
        pes = charm.numPes()
        assert self.queued.get() == "asked"
        logs = [(index, ["queued"] * 2 + ["asked"] * (index == (0, 1))) for index in np.ndindex(2, 3)]
        assert self.dense.state(ret=True).get() == logs
        assert self.sparse.state(ret=True).get() == [(index, []) for index in SPARSE]
        assert self.gone.state(ret=True).get() == [((0,), []), ((2,), [])]
        assert self.young.state(ret=True).get() == [((0,), []), ((1,), [])]
        assert self.group.globals(ret=True).get() == [("saved", [1, 2])] * pes
        assert self.group.state(ret=True).get() == [(pe, []) for pe in range(pes)]
        assert sorted(index for index, _ in self.union.state(ret=True).get()) == [(0,), (2,), (3,)]

        self.single.in_turn(0)
        assert self.held.get() == 1
        self.dense[1, 2].send("third")
        assert self.sparse[SPARSE[2]].receive(3, ret=True).get() == ["first", "second", "third"]
        self.mapped[3].connect(self.mapped[0])
        assert self.mapped[3].receive(1, ret=True).get() == ["not yet joined"]

        for future in self.sums:
            self.dense[:, 2].give(future, 10, "sum")
        self.dense[1, 1:].give(self.word, "short", "longest", self.row)
        assert [future.get() for future in (*self.sums, self.word)] == [24, 24, "a long word"]
        for proxy, size in (self.group, pes), (self.sparse, 3), (self.gone, 2), (Array(Member, 5), 5):
            total = Future()
            proxy.give(total, [1], "joined")
            assert total.get() == [1] * size
        self.mapped[2:].sync(self.synced)
        assert self.synced.get() == [True, False, True, True]

        self.half.send("whole")
        self.far.send("far")
        assert (self.full.get(), self.half.get()) == ("full", ["half", "whole"])
        assert self.single.read_future(ret=True).get() == "far"
        self.sparse.ckInsert((9, 9))
        self.sparse.ckDoneInserting()
        self.sparse.migrate(0)
        assert len(self.sparse.state(ret=True).get()) == 4
        print(f"all there on {pes} PEs")


if __name__ == "__main__":
    charm.start(Main)
