"""Programs that the tests of several hosts share."""

import re

# Prints where each PE is, as PE 0 hears it.
CENSUS = """
    import socket
    from charmlike import Chare, Group, charm

    class Member(Chare):
        def where(self):
            return socket.gethostname()

    def main(args):
        print(charm.numHosts(), *Group(Member).where(ret=True).get())
        charm.exit(int(args[1]) if args[1:] else 0)

    charm.start(main)
"""

# The PEs talk until the job is ended, or the last one does what its argument says.
CHATTER = """
    import os, sys, time
    from charmlike import Chare, Group, charm

    class Member(Chare):
        def __init__(self):
            print(f"PE {charm.myPe()} is process {os.getpid()}")

        def echo(self):
            pass

        def act(self, deed):
            print("acting")
            exec(deed)

    def main(args):
        members = Group(Member)
        members.echo(awaitable=True).get()
        print("running")
        if args[1:]:
            members[charm.numPes() - 1].act(args[1])
        while not os.path.exists("stop"):
            members.echo(awaitable=True).get()
            charm.sleep(0.02)
        charm.exit()

    charm.start(main)
"""

# Diffusion on a ring, with a checkpoint every ten steps. It ends once there is no file named "hold".
SOLVER = """
    import os, time
    from charmlike import Array, Chare, charm, coro

    class Cell(Chare):
        def __init__(self):
            self.value = float(self.thisIndex[0] ** 2)

        def step(self, values):
            index = self.thisIndex[0]
            self.value += 0.01 * (values[index - 1] - 2 * self.value + values[(index + 1) % len(values)])
            return self.value

    class Main(Chare):
        def __init__(self, args):
            self.cells, self.steps = Array(Cell, 12), 0
            self.values = [float(index**2) for index in range(12)]
            self.thisProxy.advance()

        @coro
        def advance(self):
            print("step", self.steps)
            if self.steps == 100:
                while os.path.exists("hold"):
                    charm.sleep(0.02)
                print("answer", self.values)
                charm.exit()
            for _ in range(10):
                self.values = self.cells.step(self.values, ret=True).get()
                self.steps += 1
                time.sleep(0.003)
            charm.checkpoint("saved", resume=self.thisProxy.advance)

    print("process", os.getpid())
    charm.start(Main)
"""


def solvers_answer():
    values = [float(index**2) for index in range(12)]
    for _ in range(100):
        values = [v + 0.01 * (values[i - 1] - 2 * v + values[(i + 1) % 12]) for i, v in enumerate(values)]
    return f"answer {values}"


def pid_of(job, pe):
    """In a job that runs CHATTER."""
    job.wait_for(f"PE {pe} is")
    return int(re.findall(rf"PE {pe} is process (\d+)", job.stdout)[-1])
