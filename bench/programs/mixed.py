"""Rounds of every kind of traffic, each checked, for bench/soak.py. Arguments: seconds, and the share to work."""

import os
import time

import numpy as np

from charmlike import Array, Channel, Chare, Future, Group, Reducer, Window, charm, coro

CELLS = 12
CALLS = 200


class Cell(Chare):
    def __init__(self):
        self.calls = 0
        self.state = np.zeros(2000)

    def count(self, value):
        self.calls += 1

    def echo(self, value):
        return value

    def keep(self, array):
        self.state = array

    def total(self, done, section=None):
        self.reduce(done, self.calls, Reducer.sum, section)

    def move(self):
        self.migrate((charm.myPe() + 1) % charm.numPes())

    @coro
    def exchange(self, step):
        if not hasattr(self, "channel"):
            self.channel = Channel(self, self.thisProxy[self.thisIndex[0] ^ 1])
        self.channel.send(step, np.full(1000, step))
        theirs, array = self.channel.recv()
        assert theirs == step == array[-1]
        assert self.allreduce(np.ones(500), Reducer.sum).get()[0] == CELLS


class Member(Chare):
    def pid(self):
        return os.getpid()

    @coro
    def share(self):
        with Window.allocate(self, 1000, np.int64) as window:
            window.fetch_and_op(1, 0)
            self.allreduce().get()
            assert window.fetch_and_op(0, 0) == charm.numPes()


def one_round(step, cells, members):
    for call in range(CALLS):
        cells[call % CELLS].count({"step": step, "name": str(call)})
    large = np.full(1 << 9 + step % 10, step)
    cells[step % CELLS].keep(large[:5000])
    assert cells[step % CELLS].echo(large, ret=True).get()[-1] == step
    cells.exchange(step, awaitable=True).get()

    whole, first, rest = Future(), Future(), Future()
    cut = 1 + step % (CELLS - 1)
    cells.total(whole)
    for section, done in ((cells[:cut], first), (cells[cut:], rest)):
        section.total(done, section)
    assert whole.get() == first.get() + rest.get() == CALLS * (step + 1)

    for passing in (Chare(Cell), Array(Cell, 8)):
        passing.echo(step, ret=True).get()
        passing.ckDestroy()
    assert charm.pool.map(abs, range(-50, 0)) == list(range(50, 0, -1))
    members.share(awaitable=True).get()
    cells[step % CELLS].move(awaitable=True).get()


def main(args):
    seconds, duty = map(float, args[1:])
    cells, members = Array(Cell, CELLS), Group(Member)
    print("pids", *members.pid(ret=True).get())
    end = time.monotonic() + seconds
    step = 0
    while (began := time.monotonic()) < end:
        one_round(step, cells, members)
        step += 1
        charm.sleep((time.monotonic() - began) * (1 / duty - 1))
    print(f"{step} rounds")
    charm.exit()


charm.start(main)
