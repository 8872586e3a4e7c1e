"""Calls between two PEs, for bench/hosts.py."""

import numpy as np
from timing import api, start

HOPS, CALLS, ARRAYS, ARRAY_SIZE = 2000, 20_000, 24, 4 << 20


class Peer(api.Chare):
    def meet(self, other, count, done):
        self.other, self.missing, self.done = other, count, done

    def bounce(self, hops):
        if hops:
            self.other.bounce(hops - 1)
        else:
            self.done(True)

    def flood(self, count, size):
        payload = np.ones(size // 8) if size else None
        for number in range(count):
            self.other.absorb(number, payload)

    def absorb(self, number, payload):
        self.missing -= 1
        if not self.missing:
            self.done(payload is None or payload[-1] == 1)


def timed(count, begin):
    first, second = api.Chare(Peer, onPE=0), api.Chare(Peer, onPE=1)

    def run():
        done = api.Future()
        first.meet(second, count, done)
        second.meet(first, count, done, awaitable=True).get()
        begin(first)
        assert done.get()
        return count

    return run


start(
    {
        "latency": lambda: timed(HOPS, lambda first: first.bounce(HOPS)),
        "stream": lambda: timed(CALLS, lambda first: first.flood(CALLS, 0)),
        "arrays": lambda: timed(ARRAYS, lambda first: first.flood(ARRAYS, ARRAY_SIZE)),
    }
)
