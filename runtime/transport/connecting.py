"""Joining the PEs of several hosts. Each function imports its library, which no other job then pays for."""

from collections.abc import Callable
from typing import Any

from charmlike.runtime.job import Layout
from charmlike.runtime.transport.heap import Heap
from charmlike.runtime.transport.network import NetworkTransport
from charmlike.runtime.transport.wire import Wire

Exchange = Callable[[Any], list[Any]]  # gives every PE's value, once all have called it


def over_zeromq(
    fd: int, layout: Layout, limit: int, host: str, address: str, keys: tuple[bytes, bytes], exchange: Exchange
) -> NetworkTransport:
    from charmlike.runtime.transport.sockets import Sockets
    from charmlike.runtime.transport.zeromq import ZmqWire

    sockets = Sockets(address, keys, layout.pes)
    hosts, endpoints = zip(*exchange((host, sockets.endpoint)), strict=True)
    return _transport(fd, layout, limit, lambda heap: ZmqWire(heap, layout.pe, sockets, endpoints), hosts)


def over_mpi(fd: int, layout: Layout, limit: int, host: str) -> NetworkTransport:
    from mpi4py.MPI import COMM_WORLD

    from charmlike.runtime.transport.mpi import MpiWire

    return _transport(fd, layout, limit, lambda heap: MpiWire(heap, COMM_WORLD), tuple(COMM_WORLD.allgather(host)))


def _transport(
    fd: int, layout: Layout, limit: int, make_wire: Callable[[Heap], Wire], hosts: tuple[str, ...]
) -> NetworkTransport:
    return NetworkTransport(fd, layout.pe, layout.pes, layout.neighbours, limit, make_wire, hosts.__getitem__)
