"""Joining the PEs of several hosts. Each function imports its library, which no other job then pays for."""

from collections.abc import Callable, Sequence

from charmlike.runtime.job import Layout
from charmlike.runtime.transport.heap import Heap
from charmlike.runtime.transport.network import NetworkTransport
from charmlike.runtime.transport.wire import Wire

WireMaker = Callable[[Heap], Wire]


def zeromq(layout: Layout, address: str, keys: tuple[bytes, bytes], exchange: Callable[[str], list[str]]) -> WireMaker:
    """`exchange` gives every PE's value, once all have called it."""
    from charmlike.runtime.transport.sockets import Sockets
    from charmlike.runtime.transport.zeromq import ZmqWire

    sockets = Sockets(address, keys, layout.pes)
    endpoints = exchange(sockets.endpoint)
    return lambda heap: ZmqWire(heap, layout.pe, sockets, endpoints)


def mpi() -> WireMaker:
    from mpi4py.MPI import COMM_WORLD

    from charmlike.runtime.transport.mpi import MpiWire

    return lambda heap: MpiWire(heap, COMM_WORLD)


def connect(fd: int, layout: Layout, limit: int, host_names: Sequence[str], make_wire: WireMaker) -> NetworkTransport:
    def host_of(pe: int) -> str:
        return next(name for name, pes in zip(host_names, layout.hosts, strict=True) if pe in pes)

    return NetworkTransport(fd, layout.pe, layout.pes, layout.neighbours, limit, make_wire, host_of)
