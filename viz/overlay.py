"""The links of one agent in the tree, over ZeroMQ with CURVE.

A child has one numbered frame in flight and repeats it until it is acknowledged, so a reconnection neither loses nor
doubles anything. Meanwhile its later frames merge in a backlog, which is all the back-pressure there is.
"""

import asyncio
import itertools
import json
import struct
from collections.abc import Callable, Coroutine
from contextlib import suppress
from enum import IntEnum
from typing import Any

import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator

from charmlike.viz import plugins, wire
from charmlike.viz.endpoint import Answer
from charmlike.viz.frame import Frame, MergeStates, Names, merge
from charmlike.viz.history import Backlog
from charmlike.viz.job import JobInfo
from charmlike.viz.tree import Tree

REPEAT_SECONDS = 1.0
CLOSE_SECONDS = 0.5  # for each level of the tree
_HEAD = struct.Struct("<BIIQ")  # kind, source host, target host, number


class Kind(IntEnum):
    FRAME = 0
    LAST = 1
    ACKNOWLEDGEMENT = 2
    QUESTION = 3
    ANSWER = 4


class Overlay:
    def __init__(
        self,
        tree: Tree,
        job: JobInfo,
        names: Names,
        merge_states: MergeStates,
        on_frame: Callable[[Frame], None],
        answer: Answer,
    ) -> None:
        self.bytes_received = 0
        self._tree = tree
        self._merge_states, self._on_frame, self._answer = merge_states, on_frame, answer
        self._backlog = Backlog(merge_states=merge_states)
        self._numbers = itertools.count(1)
        self._awaited: dict[int, asyncio.Future[bytes]] = {}
        self._latest = dict.fromkeys(tree.children(tree.host), 0)
        self._decoders = {child: wire.Decoder(names, job) for child in self._latest}
        self._finished = {child: asyncio.Event() for child in self._latest}
        self._tasks: set[asyncio.Task[None]] = set()
        self._context = zmq.asyncio.Context()
        self._context.setsockopt(zmq.MAXMSGSIZE, wire.MAX_RECORD_BYTES)
        self._context.setsockopt(zmq.SNDHWM, 64)
        self._authenticator = AsyncioAuthenticator(self._context)
        self._pump: asyncio.Task[None] | None = None

    def start(self) -> None:
        tree = self._tree
        if self._latest:
            # Without a ZAP handler, CURVE would accept any client's key.
            self._authenticator.start()
            self._authenticator.configure_curve_callback(credentials_provider=self)
            self._down = self._socket(zmq.ROUTER)
            self._down.curve_server = True
            self._down.router_handover = True
            self._down.bind(tree.addresses[tree.host])
            self._spawn(self._listen(self._down))
        if tree.host:
            self._up = self._socket(zmq.DEALER)
            self._up.curve_serverkey = tree.public_key
            self._up.routing_id = str(tree.host).encode()
            self._up.connect(tree.addresses[tree.parent(tree.host)])
            self._spawn(self._listen(self._up))
            self._pump = self._spawn(self._send_frames())

    def callback(self, domain: str, key: bytes) -> bool:
        """Whether to admit a client with this key; the authenticator asks."""
        return key == self._tree.public_key

    def add(self, frame: Frame) -> None:
        self._backlog.add(frame)

    async def ask(self, host: int, question: dict[str, Any]) -> bytes:
        """Another host's answer. It never comes if a host on the way is dead, so the caller sets a time limit."""
        # A question that goes down is dropped if the child has not connected yet. One that goes up waits in the socket.
        repeat = 2 * REPEAT_SECONDS if host else None
        return await self._deliver(Kind.QUESTION, host, json.dumps(question).encode(), repeat)

    async def wait_for_children(self) -> None:
        """At the job's end, give the children a moment to hand in their last frames."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS * self._tree.height(self._tree.host)):
                for finished in self._finished.values():
                    await finished.wait()

    async def close(self) -> None:
        self._backlog.close()
        if self._pump is not None:
            await asyncio.wait([self._pump], timeout=REPEAT_SECONDS + CLOSE_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._authenticator.stop()
        self._context.destroy(linger=50)  # long enough for a last acknowledgement

    def _socket(self, kind: int) -> zmq.asyncio.Socket:
        socket = self._context.socket(kind)
        socket.curve_publickey, socket.curve_secretkey = self._tree.public_key, self._tree.secret_key
        return socket

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)
        return task

    async def _send(self, kind: int, source: int, target: int, number: int, body: bytes = b"") -> None:
        message = _HEAD.pack(kind, source, target, number) + body
        hop = self._tree.next_hop(target)
        with suppress(zmq.Again):  # the link is full: frames are repeated, and questions time out
            if hop in self._latest:
                await self._down.send_multipart([str(hop).encode(), message], zmq.DONTWAIT)
            else:
                await self._up.send(message, zmq.DONTWAIT)

    async def _deliver(self, kind: Kind, target: int, body: bytes, repeat: float | None) -> bytes:
        number = next(self._numbers)
        reply: asyncio.Future[bytes] = asyncio.Future()
        self._awaited[number] = reply
        try:
            while not reply.done():
                await self._send(kind, self._tree.host, target, number, body)
                await asyncio.wait([reply], timeout=repeat)
            return reply.result()
        finally:
            del self._awaited[number]

    async def _send_frames(self) -> None:
        parent = self._tree.parent(self._tree.host)
        encoder = wire.Encoder()
        while frames := await self._backlog.take():
            record = encoder.encode(merge(frames, merge_states=self._merge_states))
            await self._deliver(Kind.FRAME, parent, record, REPEAT_SECONDS)
        await self._deliver(Kind.LAST, parent, b"", REPEAT_SECONDS)

    async def _listen(self, socket: zmq.asyncio.Socket) -> None:
        while True:
            message = (await socket.recv_multipart())[-1]
            self.bytes_received += len(message)
            kind, source, target, number = _HEAD.unpack_from(message)
            body = message[_HEAD.size :]
            if target != self._tree.host:
                await self._send(kind, source, target, number, body)
            elif kind in (Kind.FRAME, Kind.LAST):
                await self._send(Kind.ACKNOWLEDGEMENT, target, source, number)
                self._take_frame(kind, source, number, body)
            elif kind == Kind.QUESTION:
                self._spawn(self._reply(source, number, body))
            elif number in self._awaited and not self._awaited[number].done():
                self._awaited[number].set_result(body)

    def _take_frame(self, kind: int, child: int, number: int, record: bytes) -> None:
        if number <= self._latest[child] or child not in self._decoders:
            return
        self._latest[child] = number
        if kind == Kind.LAST:
            self._finished[child].set()
        try:
            for frame in self._decoders[child].feed(record):
                self._on_frame(frame)
        except wire.ProfileError as error:
            del self._decoders[child]
            plugins.warn(f"the profile from host {child} is left out from now on: {error}")

    async def _reply(self, asker: int, number: int, question: bytes) -> None:
        await self._send(Kind.ANSWER, self._tree.host, asker, number, await self._answer(json.loads(question)))
