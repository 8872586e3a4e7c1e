"""Real jobs for the tests of the viewers. Each runs until a file named `stop` appears, or for a set time."""

PRELUDE = """
import ctypes, os, sys, time
from charmlike import Array, Channel, Chare, Group, charm, coro

def spin(seconds):
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        pass
    return time.perf_counter() - began
"""

# PE 0 works and PE 1 hardly does. A file named `hang` sends PE 1 into C code that keeps the GIL.
LOPSIDED = (
    PRELUDE
    + """
class Segment(Chare):
    def run(self, step):
        with charm.phase("<i>assemble</i>"):
            time.sleep(0.02 if charm.myPe() == 0 else 0.0005)
        if charm.myPe() == 0:
            charm.counter("residual", 0.99**step)

    def deep_in_c(self):
        ctypes.PyDLL(None).sleep(60), ctypes.PyDLL(None).sleep(60)

def main(args):
    segments, step = Group(Segment), 0
    print("running", flush=True)
    while not os.path.exists("stop") and step != int(args[1]):
        if os.path.exists("hang"):
            segments[1].deep_in_c(ret=True).get()
        segments.run(step, awaitable=True).get()
        step += 1
    charm.exit()

charm.start(main)
"""
)

# No timed method wakes another PE, which on a crowded machine could take its core in the middle of the method.
DUTY_CYCLES = (
    PRELUDE
    + """
class Worker(Chare):
    def __init__(self):
        self.spent = {"Worker.long": 0, "Worker.short": 0, "Worker.woken": 0}
        self.rounds = 0

    def long(self):
        self.spent["Worker.long"] += spin(0.02)

    def short(self):
        self.spent["Worker.short"] += spin(0.007)

    @coro
    def woken(self, rounds):
        for _ in range(rounds):
            self.thisProxy[self.thisIndex].short(ret=True).get()
            self.spent["Worker.woken"] += spin(0.01)
            self.rounds += 1

    def finished(self):
        return self.rounds == 30

    def measured(self):
        return self.spent

def main(args):
    import json
    workers = Group(Worker)
    for _ in range(15):
        workers[1].long()
    workers[1].woken(30)
    charm.sleep(0.5)
    while not workers[1].finished(ret=True).get():
        charm.sleep(0.01)
    profile = charm.profile(seconds=0.3)
    print(json.dumps([workers.measured(ret=True).get(), profile.shares]))
    charm.exit()

charm.start(main)
"""
)

CHANNEL = (
    PRELUDE
    + """
class End(Chare):
    @coro
    def talk(self, others):
        channel = Channel(self, others[1 - self.thisIndex[0]])
        for number in range(500_000):
            channel.send(number), channel.recv()

def main(args):
    ends = Array(End, 2)
    ends.talk(ends, awaitable=True).get()
    charm.exit()

charm.start(main)
"""
)

PING_PONG = (
    PRELUDE
    + """
class Ball(Chare):
    def hit(self, left):
        self.thisProxy[self.thisIndex].hit(left - 1) if left else charm.exit()

charm.start(lambda args: Group(Ball)[0].hit(2_000_000))
"""
)
