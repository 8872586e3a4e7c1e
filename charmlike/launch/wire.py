"""How the processes of a job talk: length-prefixed tuples on streams of bytes, and three signals."""

import marshal
import os
import signal
import socket
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

Message = tuple[Any, ...]
Keys = tuple[bytes, bytes]  # the job's public and secret CURVE key, in Z85

# Names a launcher's socket to the process that started it. That gets the outcome, and the job ends if it closes.
CALLER = "CHARMLIKE_CALLER"

# Tells a PE to read its agent's request. Ignored by default, so harmless once Python has dropped its handlers.
ATTENTION = signal.SIGURG
# Makes a PE write its Python stacks, from a C handler that needs no interpreter lock.
DUMP_STACK = signal.SIGRTMIN + 5
# Passes Ctrl-C on to the agent from PEs that mpiexec started. All of them do, so it must not count as a second one.
INTERRUPT = signal.SIGUSR1

_LENGTH = struct.Struct("=Q")


class Place(NamedTuple):
    """What an agent tells each PE that joins."""

    job_id: str
    hosts: tuple[tuple[int, ...], ...]  # the PEs of each host
    host_names: tuple[str, ...]
    transport: str = "shm"  # between hosts, "zmq" or "mpi"
    address: str = "127.0.0.1"  # where this host listens
    keys: Keys = (b"", b"")  # a job on one host needs none


def encode(*message: object) -> bytes:
    body = marshal.dumps(message)  # type: ignore[arg-type]
    return _LENGTH.pack(len(body)) + body


def send(connection: socket.socket, *message: object) -> None:
    connection.sendall(encode(*message), socket.MSG_NOSIGNAL)


class Messages:
    """Puts the messages in a stream of bytes together again."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def feed(self, data: bytes) -> None:
        self._bytes += data

    def pop(self) -> Message | None:
        if len(self._bytes) < _LENGTH.size:
            return None
        end = _LENGTH.size + _LENGTH.unpack_from(self._bytes)[0]
        if len(self._bytes) < end:
            return None
        message: Message = marshal.loads(self._bytes[_LENGTH.size : end])
        del self._bytes[:end]
        return message


class Inbox(Messages):
    """The messages on a stream socket."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self.connection = connection
        self.closed = False

    def feed(self, data: bytes) -> None:
        super().feed(data)
        self.closed |= not data

    def read(self) -> None:
        """Take in what has arrived, without waiting."""
        while not self.closed:
            try:
                self.feed(self.connection.recv(1 << 16, socket.MSG_DONTWAIT))
            except BlockingIOError:
                return
            except ConnectionError:
                self.closed = True

    def deliver(self, handle: Callable[..., None]) -> None:
        self.read()
        while message := self.pop():
            handle(*message)

    def wait(self, descriptors: list[int] | None = None) -> Message:
        """The next message. Any descriptors that come meanwhile are added to the list."""
        while (message := self.pop()) is None:
            if self.closed:
                raise ConnectionError("the job's agent has gone")
            data, received, _, _ = socket.recv_fds(self.connection, 1 << 16, 8)
            for descriptor in received:
                os.set_inheritable(descriptor, False)
            if descriptors is not None:
                descriptors += received
            self.feed(data)
        return message
