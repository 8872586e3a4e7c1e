"""How the processes of one host talk: length-prefixed tuples on local sockets, and two signals."""

import marshal
import signal
import socket
import struct
from typing import Any

Message = tuple[Any, ...]

# Tells a PE to read its agent's request. Ignored by default, so harmless once Python has dropped its handlers.
ATTENTION = signal.SIGURG
# Makes a PE write its Python stacks, from a C handler that needs no interpreter lock.
DUMP_STACK = signal.SIGRTMIN + 5

_LENGTH = struct.Struct("=Q")


def encode(*message: object) -> bytes:
    body = marshal.dumps(message)  # type: ignore[arg-type]
    return _LENGTH.pack(len(body)) + body


def send(connection: socket.socket, *message: object) -> None:
    connection.sendall(encode(*message), socket.MSG_NOSIGNAL)


class Inbox:
    """Puts the messages on a stream socket together again."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.closed = False
        self._bytes = bytearray()

    def feed(self, data: bytes) -> None:
        self._bytes += data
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

    def pop(self) -> Message | None:
        if len(self._bytes) < _LENGTH.size:
            return None
        end = _LENGTH.size + _LENGTH.unpack_from(self._bytes)[0]
        if len(self._bytes) < end:
            return None
        message: Message = marshal.loads(self._bytes[_LENGTH.size : end])
        del self._bytes[:end]
        return message
