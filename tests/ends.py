"""Transports in processes of their own, which a test drives step by step."""

import os
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Client, Listener
from pathlib import Path

import cloudpickle

from charmlike.launch.linux import anonymous_file
from charmlike.runtime.job import Layout
from charmlike.runtime.transport import connecting

HOSTS = ((0, 1), (2,))
PES = 3
LIMIT = 256 << 20
WIRES = ["zmq", "mpich", "openmpi"]


def receive(end, patience=30):
    if isinstance(end, RemoteEnd):
        return end.run(receive, patience)
    deadline = time.monotonic() + patience
    while (received := end.receive_frames()) is None:
        assert time.monotonic() < deadline, "nothing came"
        end.sleep(0.1)
    return received


def on(end, function, *args):
    """Call `function(transport, *args)` in the transport's process."""
    return end.run(function, *args) if isinstance(end, RemoteEnd) else function(end, *args)


class RemoteEnd:
    def __init__(self, connection):
        self.connection = connection

    def start(self, function, *args):
        self.connection.send_bytes(cloudpickle.dumps((function, args)))

    def result(self):
        failed, value = self.connection.recv()
        if failed:
            raise value
        return value

    def run(self, function, *args):
        self.start(function, *args)
        return self.result()

    def __getattr__(self, name):
        return partial(self.run, call_method, name)


def call_method(end, name, *args):
    return getattr(end, name)(*args)


class Processes:
    """Three of them, which make a fresh set of transports for each test."""

    def __init__(self, wire, ends):
        self.wire = wire
        self.ends = ends

    @contextmanager
    def joined(self, limit=LIMIT):
        import zmq

        keys = zmq.curve_keypair()
        with ExitStack() as stack:
            heaps = [stack.enter_context(os.fdopen(anonymous_file("heap"), "rb")) for _ in HOSTS]
            for host, pes in enumerate(HOSTS):
                for pe in pes:
                    heap = f"/proc/{os.getpid()}/fd/{heaps[host].fileno()}"
                    self.ends[pe].start(join, self.wire, heap, pe, host, limit, keys)
            if self.wire == "zmq":
                values = [end.connection.recv() for end in self.ends]
                for end in self.ends:
                    end.connection.send(values)
            for end in self.ends:
                end.result()
        try:
            yield self.ends
        finally:
            for end in self.ends:
                end.start(call_method, "close")
            for end in self.ends:
                end.result()


@contextmanager
def processes(wire, mpis):
    from jobs import start_command

    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "socket")
        listener = stack.enter_context(Listener(str(path)))
        command = [sys.executable, "-c", "import ends; ends.serve()", path]
        env = {"PYTHONPATH": str(Path(__file__).parent)}
        if wire == "zmq":
            jobs = [stack.enter_context(start_command([*command, pe], env=env)) for pe in range(PES)]
        else:
            jobs = [stack.enter_context(start_command(["mpiexec", "-n", PES, *command], env=env | mpis(wire).env))]
        connections = {}
        for _ in range(PES):
            connection = listener.accept()
            connections[connection.recv()] = connection
        yield Processes(wire, [RemoteEnd(connections[pe]) for pe in range(PES)])
        for connection in connections.values():
            connection.close()
        for job in jobs:
            assert job.finish(linger=5) == (0, "", "")


def join(_, wire, heap, pe, host, limit, keys):
    global transport

    def exchange(value):
        connection.send(value)
        return connection.recv()

    layout = Layout(pe, HOSTS, 1, limit)
    make_wire = connecting.zeromq(layout, f"127.0.0.{2 + host}", keys, exchange) if wire == "zmq" else connecting.mpi()
    with open(heap, "r+b") as file:
        transport = connecting.connect(file.fileno(), layout, limit, ["node0", "node1"], make_wire)


def serve():
    global connection, transport
    transport = None
    connection = Client(sys.argv[1])
    if len(sys.argv) > 2:
        connection.send(int(sys.argv[2]))
    else:
        from mpi4py.MPI import COMM_WORLD

        connection.send(COMM_WORLD.rank)
    while True:
        try:
            function, args = connection.recv()
        except EOFError:
            return
        try:
            connection.send((False, function(transport, *args)))
        except Exception as error:
            connection.send((True, error))
