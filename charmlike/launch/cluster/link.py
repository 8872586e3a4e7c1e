"""The control links between the head of a job and its hosts' agents: ordered messages over ZeroMQ with CURVE."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator

from charmlike.launch import wire
from charmlike.launch.timing import LONGEST_SILENCE
from charmlike.launch.wire import Keys

_BEAT = 0.25
_PIECE = 1 << 16  # every piece is a sign of life, so a long message is not taken for silence


class Link:
    """One peer. It is silent once nothing has come for a number of our own beats, so our stalls do not count."""

    def __init__(
        self, transmit: Callable[[bytes], None], on_message: Callable[..., None], on_silence: Callable[[], None]
    ) -> None:
        self._transmit = transmit
        self._on_message = on_message
        self._on_silence = on_silence
        self._messages = wire.Messages()
        self._unanswered = 0
        self._open = True
        self._beat()

    def send(self, *message: object) -> None:
        data = wire.encode(*message) if self._open else b""
        for start in range(0, len(data), _PIECE):
            self._transmit(data[start : start + _PIECE])

    def feed(self, piece: bytes) -> None:
        self._unanswered = 0
        self._messages.feed(piece)
        while self._open and (message := self._messages.pop()):
            self._on_message(*message)

    def close(self) -> None:
        self._open = False

    def _beat(self) -> None:
        self._unanswered += 1
        if self._open and self._unanswered * _BEAT > LONGEST_SILENCE:
            self._on_silence()
        elif self._open:
            self._transmit(b"")
            asyncio.get_running_loop().call_later(_BEAT, self._beat)


class _End:
    def __init__(self, kind: int, keys: Keys) -> None:
        self._context = zmq.asyncio.Context()
        self._socket = self._context.socket(kind)
        self._socket.curve_publickey, self._socket.curve_secretkey = keys
        self._socket.maxmsgsize = 2 * _PIECE
        self._socket.sndhwm = 0  # output and input have their own limits, in bytes
        self._socket.reconnect_ivl = -1  # a new connection would hide what the old one lost
        self._reader = asyncio.create_task(self._read())

    def _transmit(self, *frames: bytes) -> None:
        with suppress(zmq.ZMQError):  # the peer has gone, which its silence will show
            if not self._socket.closed:
                self._socket.send_multipart(frames, zmq.DONTWAIT).result()  # type: ignore[attr-defined]

    async def _read(self) -> None:
        while True:
            self._receive(*await self._socket.recv_multipart())
            await asyncio.sleep(0)  # under a flood of output, the beats and signals still get their turn

    def _receive(self, *frames: bytes) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._reader.cancel()
        self._context.destroy(linger=0)


class Hub(_End):
    """The head's end of all the links. The callbacks get the host's number first."""

    def __init__(self, endpoint: str, on_message: Callable[..., None], on_silence: Callable[[int], None]) -> None:
        self.keys: Keys = zmq.curve_keypair()
        super().__init__(zmq.ROUTER, self.keys)
        self.links: dict[int, Link] = {}
        self._on_message = on_message
        self._on_silence = on_silence
        # Without a ZAP handler, CURVE would accept any client's key.
        self._authenticator = AsyncioAuthenticator(self._context)
        self._authenticator.start()
        self._authenticator.configure_curve_callback(credentials_provider=self)
        self._socket.curve_server = True
        self._socket.backlog = 4096
        self._socket.bind(endpoint)
        self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def callback(self, domain: str, key: bytes) -> bool:
        """Whether to admit a client with this key; the authenticator asks."""
        return key == self.keys[0]

    def send_all(self, *message: object) -> None:
        for link in self.links.values():
            link.send(*message)

    def _receive(self, *frames: bytes) -> None:
        name, piece = frames
        host = int(name)
        if host not in self.links:
            on_message, on_silence = partial(self._on_message, host), partial(self._on_silence, host)
            self.links[host] = Link(partial(self._transmit, name), on_message, on_silence)
        self.links[host].feed(piece)

    def close(self) -> None:
        for link in self.links.values():
            link.close()
        self._authenticator.stop()
        super().close()


class Spoke(_End):
    """An agent's end of its link."""

    def __init__(
        self, endpoint: str, host: int, keys: Keys, on_message: Callable[..., None], on_silence: Callable[[], None]
    ) -> None:
        super().__init__(zmq.DEALER, keys)
        self._socket.curve_serverkey = keys[0]
        self._socket.routing_id = str(host).encode()
        self._socket.connect(endpoint)
        self.link = Link(self._transmit, on_message, on_silence)

    def _receive(self, *frames: bytes) -> None:
        self.link.feed(frames[0])
