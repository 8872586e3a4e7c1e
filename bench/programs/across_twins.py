"""The cases of across.py with no runtime: across_twins.py mpi CASE..., or zmq RANK ENDPOINT CASE..."""

import os
import sys

import numpy as np
from timing import median_microseconds, report

HOPS, CALLS, ARRAYS, ARRAY_SIZE = 2000, 20_000, 24, 4 << 20


def with_mpi4py():
    from mpi4py.MPI import COMM_WORLD as world

    first, other = world.rank == 0, 1 - world.rank
    word, array = np.ones(1), np.ones(ARRAY_SIZE // 8)

    def latency():
        for _ in range(HOPS // 2):
            if first:
                world.Send(word, other)
                world.Recv(word, other)
            else:
                world.Recv(word, other)
                world.Send(word, other)
        return HOPS

    def stream():
        for number in range(CALLS):
            world.send((number, None), other) if first else world.recv(source=other)
        world.Barrier()
        return CALLS

    def arrays():
        for _ in range(ARRAYS):
            world.Send(array, other) if first else world.Recv(array, other)
        world.Barrier()
        return ARRAYS

    return first, {"latency": latency, "stream": stream, "arrays": arrays}


def with_pyzmq(rank, endpoint):
    import zmq

    first = rank == "0"
    socket = zmq.Context.instance().socket(zmq.DEALER)
    socket.curve_secretkey = os.environb[b"SECRET_KEY"]
    socket.curve_publickey = zmq.curve_public(os.environb[b"SECRET_KEY"])
    if first:
        socket.curve_serverkey = zmq.curve_public(os.environb[b"SECRET_KEY"])
        socket.connect(endpoint)
    else:
        socket.curve_server = True
        socket.bind(endpoint)
    array = np.ones(ARRAY_SIZE // 8)

    def latency():
        for _ in range(HOPS // 2):
            if first:
                socket.send(b"8 bytes.")
                socket.recv()
            else:
                socket.send(socket.recv())
        return HOPS

    def arrays():
        for _ in range(ARRAYS):
            socket.send(array, copy=False) if first else socket.recv(copy=False)
        socket.recv() if first else socket.send(b"")
        return ARRAYS

    return first, {"latency": latency, "arrays": arrays}


library, *words = sys.argv[1:]
first, cases = with_mpi4py() if library == "mpi" else with_pyzmq(words.pop(0), words.pop(0))
for name in words:
    figure = median_microseconds(cases[name])
    if first:
        report(name, figure)
if library == "zmq":
    sys.modules["zmq"].Context.instance().destroy(linger=1000)
