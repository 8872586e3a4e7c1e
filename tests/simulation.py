"""Many real PEs in this process, each a host of its own, on a network that delivers in a seeded, shuffled order."""

import os
import random
import time
from collections import deque
from types import SimpleNamespace

from greenlet import getcurrent, greenlet

from charmlike import balancing, charm
from charmlike.launch.linux import anonymous_file
from charmlike.runtime.job import Layout
from charmlike.runtime.pe import Pe, activate
from charmlike.runtime.profile.recorder import Recorder
from charmlike.runtime.transport.linked import LinkedTransport

MEMORY = 16 << 20


class SimulatedTransport(LinkedTransport):
    def sleep(self, seconds):
        return self.network.sleep(self.pe, seconds)


class Network:
    """Keeps the order on each link, and no other. Some links are far slower than the rest."""

    def __init__(self, pes, seed, options):
        self.dice = random.Random(seed)
        self.links = {}
        self.slowness = {}
        self.sleepers = {}
        self.outcomes = []
        self.transports, self.pes = [], []
        hosts = tuple((pe,) for pe in range(pes))
        for number in range(pes):
            heap, page = anonymous_file("heap"), anonymous_file("page")
            link = SimpleNamespace(send=lambda target, frames, source=number: self.send(source, target, frames))
            transport = SimulatedTransport(heap, number, pes, (number,), MEMORY, link)
            transport.network = self
            pe = Pe(Layout(number, hosts, 0, MEMORY), transport, Recorder(page, number, pes), self, SimpleNamespace())
            pe.scheduler.longest_spin = 0
            balancing.configure(pe, options)
            os.close(heap)
            os.close(page)
            self.transports.append(transport)
            self.pes.append(pe)

    def exit(self, status):
        self.outcomes.append(status)

    def checkpointed(self, folder):
        pass

    def fail(self, report, error):
        self.outcomes.append(report)

    def send(self, source, target, frames):
        self.links.setdefault((source, target), deque()).append(frames)

    def sleep(self, pe, seconds):
        self.sleepers[pe] = time.monotonic() + seconds, getcurrent()
        self.hub.switch()
        return 0

    def switch_to(self, pe, stack, *args):
        activate(self.pes[pe])
        charm._pe = self.pes[pe]
        stack.switch(*args)

    def run(self, entry, restart):
        self.hub = getcurrent()
        try:
            for number, pe in enumerate(self.pes):
                self.switch_to(number, greenlet(pe.run), entry, [], restart)
            while self.sleepers and not self.outcomes:
                self.step()
        finally:
            activate(None)
            charm._pe = None

    def step(self):
        links = list(self.links)
        self.dice.shuffle(links)
        woken = set()
        for link in links:
            if self.dice.random() < self.slowness.setdefault(link, self.dice.choice([0.05, 0.5, 1])):
                queue = self.links[link]
                for _ in range(self.dice.randint(1, len(queue))):
                    self.transports[link[1]].arrive(link[0], queue.popleft())
                if not queue:
                    del self.links[link]
                woken.add(link[1])
        if not links:
            time.sleep(max(0, min(until for until, _ in self.sleepers.values()) - time.monotonic()))
        now = time.monotonic()
        for pe in sorted(woken | {pe for pe, (until, _) in self.sleepers.items() if until <= now}):
            if pe in self.sleepers:
                self.switch_to(pe, self.sleepers.pop(pe)[1])


def simulate(main, pes, seed, options=None, restart=None):
    """Run `main(dice)` as the entry, and return its value. After a restart, the program must exit by itself."""
    print(f"seed {seed}, {pes} PEs")
    results = [None]

    def entry(args):
        results.append(main(random.Random(seed)))
        charm.exit()

    network = Network(pes, seed, options or {})
    network.run(entry, restart)
    assert network.outcomes == [0], network.outcomes[0]
    return results[-1]
