"""Windows over ZeroMQ. The target host's agent maps the same memory and serves requests, so a busy PE delays nobody.

A message is a marshalled list of requests. Its answer is an error or None, and the results of those that have one.
"""

import marshal
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import zmq
from numpy.typing import NDArray

from charmlike.runtime.errors import WindowError
from charmlike.runtime.reductions.reducers import Reducer
from charmlike.runtime.rma.atomics import operation_of
from charmlike.runtime.rma.link import Carrier, Link, Place
from charmlike.runtime.rma.region import Region
from charmlike.runtime.rma.store import SERVER_PORT, Store
from charmlike.runtime.rma.strides import Strides, as_bytes, pieces
from charmlike.runtime.scheduler.services import Services

BATCH_BYTES = 1 << 16
REQUEST_BYTES = 256  # what one counts for, besides its values
MOST_UNANSWERED = 8
SILENCE_MS = 15_000  # the launcher notices a lost host sooner, and says more about it
BROKEN = zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED
SUM = operation_of(Reducer.sum)
PUT, GET, UPDATE, FETCH_AND_UPDATE, SWAP_IF = range(5)  # the kinds of request

Receiver = Callable[[bytes], object]


def secure(socket: "zmq.Socket[bytes]", address: str, keys: tuple[bytes, bytes]) -> str:
    """Set what both ends have in common. Returns the endpoint without its port."""
    socket.linger = socket.sndhwm = socket.rcvhwm = 0
    socket.ipv6 = ":" in address
    socket.curve_publickey, socket.curve_secretkey = keys
    return f"tcp://[{address}]" if ":" in address else f"tcp://{address}"


class Connection:
    """To one agent, which takes requests in order."""

    def __init__(self, context: "zmq.Context[Any]", address: str, port: int, keys: tuple[bytes, bytes]) -> None:
        self.address = address
        self.socket = context.socket(zmq.DEALER)
        endpoint = secure(self.socket, address, keys)
        self.socket.curve_serverkey = keys[0]
        self.socket.reconnect_ivl = -1  # a new connection would hide the loss of what was on its way
        self.socket.connect_timeout = self.socket.tcp_maxrt = SILENCE_MS
        self.socket.tcp_keepalive = self.socket.tcp_keepalive_intvl = 1
        self.socket.tcp_keepalive_idle = SILENCE_MS // 2000
        self.socket.rcvtimeo = self.socket.sndtimeo = 3000
        self.monitor = self.socket.get_monitor_socket(BROKEN)
        self.socket.connect(f"{endpoint}:{port}")
        self.batch: list[tuple[Any, ...]] = []
        self.batch_bytes = 0
        self.receivers: list[Receiver] = []
        self.unanswered: deque[list[Receiver]] = deque()

    def add(self, request: tuple[Any, ...], size: int, receiver: Receiver | None = None) -> None:
        self.batch.append(request)
        self.batch_bytes += size + REQUEST_BYTES
        if receiver is not None:
            self.receivers.append(receiver)
        if self.batch_bytes >= BATCH_BYTES:
            self.send()

    def send(self) -> None:
        self.patiently(partial(self.socket.send, marshal.dumps(self.batch)))
        self.unanswered.append(self.receivers)
        self.batch, self.batch_bytes, self.receivers = [], 0, []
        if len(self.unanswered) > MOST_UNANSWERED:
            self.receive()

    def receive(self) -> None:
        error, results = marshal.loads(self.patiently(self.socket.recv))
        for receiver, result in zip(self.unanswered.popleft(), results, strict=False):
            receiver(result)
        if error is not None:
            raise WindowError(f"host {self.address} refused an operation: {error}")

    def complete(self) -> None:
        if self.batch:
            self.send()
        while self.unanswered:
            self.receive()

    def patiently(self, call: Callable[[], Any]) -> Any:
        while True:
            try:
                return call()
            except zmq.Again:
                if self.monitor.poll(0):
                    raise WindowError(f"lost the connection to the windows of host {self.address}") from None


class ZmqLink(Link):
    def __init__(self, services: Services, connect: Callable[[int], Connection]) -> None:
        super().__init__(services)
        self.connect = connect

    def ask(
        self,
        kind: int,
        place: Place,
        start: int,
        strides: Strides,
        values: NDArray[Any] | None,
        out: NDArray[Any] | None,
        detail: int = 0,
    ) -> None:
        self.begun(place.pe)
        connection = self.connect(place.pe)
        sample = out if values is None else values
        assert sample is not None
        dtype = f"V{sample.itemsize}" if kind <= GET else sample.dtype.str
        for first, steps, count, span in pieces(start, strides, sample.size, sample.itemsize):
            payload = b"" if values is None else as_bytes(values)[span].tobytes()
            receiver = None if out is None else partial(as_bytes(out).data.__setitem__, span)
            request = kind, place.record, place.seal, dtype, first, count, steps, payload, detail
            connection.add(request, span.stop - span.start, receiver)
        if out is not None and connection.batch:  # so that it travels while the origin computes
            connection.send()

    def put(self, place: Place, start: int, strides: Strides, values: NDArray[Any]) -> None:
        self.ask(PUT, place, start, strides, values, None)

    def get(self, place: Place, start: int, strides: Strides, out: NDArray[Any]) -> None:
        self.ask(GET, place, start, strides, None, out)

    def update(
        self, place: Place, start: int, strides: Strides, values: NDArray[Any], op: int, old: NDArray[Any] | None
    ) -> None:
        self.ask(UPDATE if old is None else FETCH_AND_UPDATE, place, start, strides, values, old, op)

    def update_one(self, place: Place, at: int, dtype: np.dtype[Any], op: int, bits: int) -> int:
        return self.fetch(FETCH_AND_UPDATE, place, at, dtype, bits, op)()

    def swap_if(self, place: Place, at: int, dtype: np.dtype[Any], bits: int, expected: int) -> int:
        return self.fetch(SWAP_IF, place, at, dtype, bits, expected)()

    def add_each(self, additions: list[tuple[Region, int, int]]) -> list[int]:
        waits = [
            partial(words.add, at, step)
            if words.has_direct_atomics
            else self.fetch(FETCH_AND_UPDATE, words.place, at, words.dtype, step, SUM)
            for words, at, step in additions
        ]
        return [wait() for wait in waits]

    def fetch(
        self, kind: int, place: Place, at: int, dtype: np.dtype[Any], bits: int, detail: int
    ) -> Callable[[], int]:
        """Returns a function that waits for the bits."""
        self.check_thread()
        results: list[bytes] = []
        value, connection = bits.to_bytes(dtype.itemsize, "little"), self.connect(place.pe)
        connection.add((kind, place.record, place.seal, dtype.str, at, 1, None, value, detail), 0, results.append)

        def wait() -> int:
            connection.complete()
            return int.from_bytes(results[0], "little")

        return wait

    def complete(self, pe: int) -> None:
        self.connect(pe).complete()


class ZmqCarrier(Carrier):
    """`start_server()` asks this host's agent to listen, and to write its port into the file's header."""

    def __init__(
        self, services: Services, address: str, keys: tuple[bytes, bytes], start_server: Callable[[], None]
    ) -> None:
        self.services = services
        self.address = address
        self.keys = keys
        self.start_server = start_server
        self.context = zmq.Context()
        self.context.linger = 0
        self.context.max_sockets = 65536
        self.connections: dict[tuple[str, int], Connection] = {}

    def contact(self, store: Store) -> tuple[str, int]:
        self.start_server()
        while not (port := store.header.advance(SERVER_PORT, 0)):
            self.services.scheduler.sleep(0.002)
        return self.address, port

    def link(self, id: int, contacts: dict[int, Any]) -> Link:
        return ZmqLink(self.services, lambda pe: self.connection(contacts[pe]))

    def connection(self, contact: tuple[str, int]) -> Connection:
        if contact not in self.connections:
            self.connections[contact] = Connection(self.context, *contact, self.keys)
        return self.connections[contact]
