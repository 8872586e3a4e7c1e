"""The agent's side of windows over ZeroMQ: a thread that carries out other hosts' operations on this host's memory."""

import marshal
import os
from collections.abc import Callable
from functools import lru_cache, partial
from threading import Thread
from typing import Any

import numpy as np
import zmq
from numpy.typing import NDArray
from zmq.utils import z85

from charmlike.runtime.rma.atomics import swap_if, update_each
from charmlike.runtime.rma.over_zmq import FETCH_AND_UPDATE, GET, PUT, SWAP_IF, UPDATE, secure
from charmlike.runtime.rma.store import EXTENT, SERVER_PORT, Extent, array_over, map_bytes
from charmlike.runtime.rma.strides import Strides, elements

MAPPINGS_KEPT = 1024


def start(fd: int, address: str, keys: tuple[bytes, bytes], on_failure: Callable[[Exception], object]) -> None:
    def run() -> None:
        try:
            Server(fd, address, keys).serve()
        except Exception as error:
            on_failure(error)

    Thread(target=run, name="windows", daemon=True).start()


class Server:
    def __init__(self, fd: int, address: str, keys: tuple[bytes, bytes]) -> None:
        self.fd = fd
        self.client_key = z85.decode(keys[0])
        self.memory = lru_cache(MAPPINGS_KEPT)(partial(bytes_of, fd))
        context = zmq.Context()
        # With no handler in place, CURVE would admit any client.
        self.gate = context.socket(zmq.REP)
        self.gate.bind("inproc://zeromq.zap.01")
        self.socket = context.socket(zmq.ROUTER)
        endpoint = secure(self.socket, address, keys)
        self.socket.curve_server = True
        self.socket.zap_domain = b"charmlike"
        self.socket.backlog = 4096
        self.socket.bind(f"{endpoint}:*")
        port = int(self.socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        map_bytes(fd, 0, 1)[0].advance(SERVER_PORT, port)

    def serve(self) -> None:
        poller = zmq.Poller()
        poller.register(self.gate, zmq.POLLIN)
        poller.register(self.socket, zmq.POLLIN)
        while True:
            for socket, _ in poller.poll():
                if socket is self.gate:
                    version, number, *_, key = self.gate.recv_multipart()
                    status = b"200" if key == self.client_key else b"400"
                    self.gate.send_multipart([version, number, status, b"", b"", b""])
                else:
                    client, message = self.socket.recv(), self.socket.recv()
                    self.socket.send(client, zmq.SNDMORE)
                    self.socket.send(marshal.dumps(self.answer(message)))

    def answer(self, message: bytes) -> tuple[str | None, list[bytes]]:
        results = []
        try:
            for request in marshal.loads(message):
                if (result := self.carry_out(*request)) is not None:
                    results.append(result)
        except (ValueError, TypeError, OverflowError, OSError) as error:
            return str(error), results
        return None, results

    def carry_out(
        self,
        kind: int,
        record: int,
        seal: int,
        code: str,
        start: int,
        count: int,
        strides: Strides,
        payload: bytes,
        detail: int,
    ) -> bytes | None:
        """The bounds are those that the memory's owner wrote down, whatever the origin believes."""
        extent = Extent(*EXTENT.unpack(os.pread(self.fd, EXTENT.size, record).ljust(EXTENT.size, b"\0")))
        if not seal or extent.seal != seal:
            raise ValueError("its target has been freed or detached")
        dtype = np.dtype(code)
        if dtype.hasobject or start < 0 or count < 0 or not extent.size:
            raise ValueError("it is out of bounds")
        try:
            target = elements(self.memory(extent.offset, extent.size), dtype, start, count, strides)
        except (ValueError, TypeError):
            raise ValueError("it is out of bounds") from None
        if kind == PUT:
            target[...] = np.frombuffer(payload, dtype).reshape(target.shape)
        elif kind == GET:
            return target.tobytes()
        elif kind == UPDATE:
            update_each(target, payload, detail)
        elif kind == FETCH_AND_UPDATE:
            old = bytearray(len(payload))
            update_each(target, payload, detail, old)
            return bytes(old)
        elif kind == SWAP_IF:
            return swap_if(target, int.from_bytes(payload, "little"), detail).to_bytes(dtype.itemsize, "little")
        return None


def bytes_of(fd: int, offset: int, size: int) -> NDArray[Any]:
    return array_over(size, np.dtype(np.uint8), *map_bytes(fd, offset, size))
