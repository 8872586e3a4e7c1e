"""The agent's owner-only socket. A client sends one question, a line of JSON, and reads the answer to its end."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from charmlike.viz import wire
from charmlike.viz.address import is_own
from charmlike.viz.frame import Frame, crop
from charmlike.viz.history import Backlog, History
from charmlike.viz.job import JobInfo

MAX_CLIENTS = 256
MAX_STREAMS = 16
QUESTION_SECONDS = 5
ANSWER_SECONDS = 30
CLOSE_SECONDS = 0.2
SOCKET_BYTES = 16 << 10  # small, so that a slow client gets coarse frames and not old ones

Answer = Callable[[dict[str, Any]], Awaitable[bytes]]


class LiveStream:
    """The sink that keeps the history and feeds each attached client at the client's own pace."""

    def __init__(self, job: JobInfo, started: float) -> None:
        self.history = History()
        self.bytes_sent = 0
        self._job = job
        self._opening = wire.opening(job, started)
        self._backlogs: set[Backlog] = set()

    def add(self, frame: Frame) -> None:
        self.history.add(frame)
        for backlog in self._backlogs:
            backlog.add(frame)

    async def close(self) -> None:
        for backlog in self._backlogs:
            backlog.close()

    async def excerpt(self, since: int) -> bytes:
        """A whole recording of the run from the millisecond `since` on."""
        encoder = wire.Encoder()
        records = [self._opening]
        for frame in self.history.frames(since):
            records.append(encoder.encode(crop(self._job, frame, since)))
            await asyncio.sleep(0)
        return b"".join([*records, wire.ending()])

    async def feed(self, writer: asyncio.StreamWriter) -> None:
        if len(self._backlogs) == MAX_STREAMS:
            return
        encoder, backlog = wire.Encoder(), Backlog()
        frames = self.history.frames()
        self._backlogs.add(backlog)
        try:
            writer.transport.set_write_buffer_limits(0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BYTES)
            writer.write(self._opening)
            while frames or (frames := await backlog.take()):
                record = encoder.encode(frames.pop(0))
                self.bytes_sent += len(record)
                writer.write(record)
                await writer.drain()
                if frames:
                    await asyncio.sleep(0)  # a long history must not keep the agent from its other work
            writer.write(wire.ending())
        finally:
            self._backlogs.remove(backlog)


class Endpoint:
    def __init__(self, answer: Answer, stream: LiveStream | None) -> None:
        self._answer = answer
        self._stream = stream
        self._clients: set[asyncio.Task[None]] = set()
        self._server: asyncio.Server | None = None

    async def listen(self, address: str) -> None:
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(address)
        except OSError:
            listener.close()
            raise
        self._server = await asyncio.start_unix_server(self._accept, sock=listener, limit=1024)

    async def close(self) -> None:
        if self._server is not None:
            self._server.close()
        if self._clients:
            _, stalled = await asyncio.wait(self._clients, timeout=CLOSE_SECONDS)
            for client in stalled:
                client.cancel()
            await asyncio.gather(*stalled, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._clients) == MAX_CLIENTS or not is_own(writer.get_extra_info("socket")):
            writer.transport.abort()
            return
        client = asyncio.create_task(self._serve(reader, writer))
        self._clients.add(client)
        client.add_done_callback(self._clients.remove)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            question = json.loads(await asyncio.wait_for(reader.readline(), QUESTION_SECONDS))
            if question == {"want": "stream"} and self._stream is not None:
                await self._stream.feed(writer)
            elif isinstance(question, dict):
                writer.write(await asyncio.wait_for(self._answer(question), ANSWER_SECONDS))
            writer.close()
            await asyncio.wait_for(writer.wait_closed(), ANSWER_SECONDS)
        except (OSError, ValueError, RuntimeError):
            pass  # the client's own trouble: garbage, silence or a broken connection (uvloop's RuntimeError)
        finally:
            writer.transport.abort()
