"""Jobs whose messages cross real links: lossy, slow and broken ones."""

import pytest
from cluster.namespaces import ADDRESSES
from jobs import CHARMLIKE, start_command

TRAFFIC = """
    import numpy as np
    from charmlike import Chare, Future, Group, Reducer, charm

    COUNT = 3000

    def payload(source, number):
        return np.arange(100_000 if number % 500 == 0 else number % 400) + source

    class Peer(Chare):
        def __init__(self, done):
            self.done, self.next = done, [0] * charm.numPes()
            for number in range(COUNT):
                self.thisProxy.take(charm.myPe(), number, payload(charm.myPe(), number))

        def take(self, source, number, array):
            assert number == self.next[source] and np.array_equal(array, payload(source, number))
            self.next[source] += 1
            if sum(self.next) == COUNT * charm.numPes():
                self.reduce(self.done, sum(self.next), Reducer.sum)

    def main(args):
        done = Future()
        Group(Peer, args=[done])
        print(done.get(), "calls")
        charm.waitQD()
        charm.exit()

    charm.start(main)
"""

RALLY = """
    from charmlike import Chare, Group, charm

    class Player(Chare):
        def hit(self, count):
            if count == 10:
                print("playing", flush=True)
            self.thisProxy[3 - charm.myPe()].hit(count + 1)

    charm.start(lambda args: Group(Player)[1].hit(0))
"""


def start(network, source, hosts, transport, env):
    command = [*CHARMLIKE, "run", "+p3", "++hosts", hosts, "++transport", transport, "job.py"]
    return start_command(network.on("login", command), files={"job.py": source}, env=env)


@pytest.mark.parametrize("wire", ["zmq", "mpich", "openmpi"])
def test_every_call_arrives_once_and_in_order_under_loss_and_delay(network, mpis, wire):
    transport, env = ("zmq", network.env) if wire == "zmq" else ("mpi", mpis(wire).across(network))
    with network.lossy("h1", 2), network.delayed("h2", 3), start(network, TRAFFIC, "h1,h2", transport, env) as job:
        result = job.finish(110, linger=5)
    assert (result.status, result.lines) == (0, ["27000 calls"]), result.stderr


def test_a_path_that_only_two_pes_use_is_missed_too(network):
    with start(network, RALLY, "h1,h2,h3", "zmq", network.env) as job:
        job.wait_for("playing", timeout=60)
        network.run("h2", f"ip route add blackhole {ADDRESSES['h3']}")
        try:
            result = job.finish(40, linger=5)
        finally:
            network.run("h2", f"ip route del blackhole {ADDRESSES['h3']}")
    assert result.status == 1
    assert "LinkError" in result.stderr
    assert "host h2" in result.stderr and "host h3" in result.stderr
