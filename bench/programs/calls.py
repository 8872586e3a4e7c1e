"""Calls between two chares."""

from functools import partial

import numpy as np
from payloads import PAYLOADS
from timing import api, start

charm, Chare, Array, Future, Channel = api.charm, api.Chare, api.Array, api.Future, api.Channel
coro, when = api.coro, api.when
charm.options.remote_exec = True


class Player(Chare):
    def __init__(self):
        self.turn = 0
        self.grid = np.ones((64, 64))

    def meet(self, other, done):
        self.other, self.done = other, done

    def bounce(self, hops, payload):
        self.other.bounce(hops - 1, payload) if hops else self.done(type(payload).__name__)

    def bounce_by_keyword(self, hops, scale=1.0, label="x", offset=0):
        self.other.bounce_by_keyword(offset=offset + 1, hops=hops - 1) if hops else self.done(offset)

    def bounce_column(self, hops, column):
        # Charm4py sends a strided array wrongly unless it is inside a container.
        self.other.bounce_column(hops - 1, (self.grid[:, hops % 64],)) if hops else self.done(column[0].sum())

    @coro
    def bounce_in_coroutine(self, hops):
        self.other.bounce_in_coroutine(hops - 1) if hops else self.done(0)

    def give(self, future, number):
        future.send(number)

    def twice(self, number):
        return 2 * number

    @when("self.turn == turn")
    def play(self, turn, last):
        self.turn += 1
        if turn == last:
            self.turn = 0
            self.done(turn)

    def play_backwards(self, count, method):
        play = getattr(self.other, method)
        for turn in reversed(range(count)):
            play(turn, count - 1)

    @when("self.turn >= turn")
    def play_when_due(self, turn, last):
        Player.play(self, turn, last)

    @when("self.done is not None and self.turn == turn")
    def play_if_met(self, turn, last):
        Player.play(self, turn, last)

    def advance(self):
        self.turn += 1

    @coro
    def await_turns(self, count):
        self.turn = 0
        for self.wanted in range(1, count + 1):
            self.other.call_back()
            self.wait("self.turn == self.wanted")
        self.done(self.turn)

    def call_back(self):
        self.other.advance()

    @coro
    def trade_rows(self, rounds, leads=True):
        channel = Channel(self, remote=self.other)
        if leads:
            self.other.trade_rows(rounds, False)
        for step in range(rounds):
            channel.send(step, self.grid[step % 64])
            _, row = channel.recv()
        if leads:
            self.done(row.sum())

    def open(self, count):
        self.channels = [Channel(self, remote=self.other) for _ in range(count)]

    @coro
    def speak(self):
        for number, channel in enumerate(reversed(self.channels)):
            channel.send(number)

    @coro
    def listen(self):
        self.other.speak()
        return sum(channel.recv() for channel in charm.iwait(self.channels))


class Site(Chare):
    def walk(self, steps, done):
        x, y, z = self.thisIndex
        self.thisProxy[(x + 3) % 8, (y + x) % 8, (z + 1) % 8].walk(steps - 1, done) if steps else done(steps)


def pair():
    return Chare(Player, onPE=0), Chare(Player, onPE=charm.numPes() - 1)


def volley(method, hops, arguments, expected):
    first, second = pair()

    def run():
        done = Future()
        for future in [one.meet(other, done, awaitable=True) for one, other in ((first, second), (second, first))]:
            future.get()
        getattr(first, method)(hops, *arguments)
        assert done.get() == expected
        return hops

    return run


def pingpong(name):
    hops, payload = PAYLOADS[name]()
    return volley("bounce", hops, [payload], type(payload).__name__)


def many_futures(in_turn=iter, count=5000):
    _, second = pair()

    def run():
        futures = [second.twice(number, ret=True) for number in range(count)]
        assert sum(future.get() for future in in_turn(futures)) == count * (count - 1)
        return count

    return run


def fan_in(count=5000):
    first, second = pair()

    def run():
        total = Future(count)
        for number in range(count):
            (first, second)[number % 2].give(total, number)
        assert sum(total.get()) == count * (count - 1) // 2
        return count

    return run


def proxies(count=1000, rounds=10):
    sites, (_, second) = Array(Site, (10, 10, 10)), pair()
    named = [sites[number // 100, number // 10 % 10, number % 10] for number in range(count)]

    def run():
        for _ in range(rounds):
            assert len(second.twice(named, ret=True).get()) == 2 * count
        return rounds

    return run


def remote_code(rounds=500):
    def run():
        for number in range(rounds):
            charm.thisProxy.updateGlobals({"setting": number}, awaitable=True).get()
            assert charm.thisProxy[charm.numPes() - 1].eval("setting + 1", ret=True).get() == number + 1
        return rounds

    return run


def iwait_channels(count=1000):
    first, second = pair()
    for one, other in ((first, second), (second, first)):
        one.meet(other, None)
        one.open(count, awaitable=True).get()

    def run():
        assert first.listen(ret=True).get() == count * (count - 1) // 2
        return count

    return run


def indexes(steps=20_000):
    sites = Array(Site, (8, 8, 8))

    def run():
        sites[0, 0, 0].walk(steps, done := Future())
        assert done.get() == 0
        return steps

    return run


def quiescence(rounds=200):
    _, second = pair()

    def run():
        for number in range(rounds):
            second.twice(number)
            charm.waitQD()
        return rounds

    return run


def timers(count=100):
    def run():
        done = Future(count)
        for _ in range(count):
            charm.scheduleCallableAfter(done, 0)
        done.get()
        return count

    return run


start(
    {
        **{name: partial(pingpong, name) for name in PAYLOADS},
        "keywords": lambda: volley("bounce_by_keyword", 20_000, [], 20_000),
        "strided": lambda: volley("bounce_column", 5000, [None], 64),
        "coroutines": lambda: volley("bounce_in_coroutine", 10_000, [], 0),
        "when-100000": lambda: volley("play_backwards", 100_000, ["play"], 99_999),
        "when-general-500": lambda: volley("play_backwards", 500, ["play_when_due"], 499),
        "when-and-500": lambda: volley("play_backwards", 500, ["play_if_met"], 499),
        "wait": lambda: volley("await_turns", 5000, [], 5000),
        "channel-rows": lambda: volley("trade_rows", 5000, [], 64),
        "fan-in": fan_in,
        "iwait-futures": partial(many_futures, charm.iwait),
        "proxies-1000": proxies,
        "remote-code": remote_code,
        "futures": many_futures,
        "iwait-1000": iwait_channels,
        "indexes-3d": indexes,
        "quiescence": quiescence,
        "timers": timers,
    }
)
