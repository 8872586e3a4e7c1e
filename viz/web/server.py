"""Serves a job or a recording on loopback. Every path needs the token."""

import asyncio
import os
import secrets
import socket
import time
from contextlib import suppress
from typing import Any

import uvloop
from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler

from charmlike.viz import client
from charmlike.viz.digest import Digest
from charmlike.viz.frame import Frame
from charmlike.viz.history import Backlog
from charmlike.viz.web.page import Messages, document
from charmlike.viz.wire import ProfileError

STARTING_SECONDS = 30
SUMMARY_SECONDS = 1.0
LAST_WORDS_SECONDS = 0.5
MESSAGE_BYTES = 1 << 20  # of tables in one message of the history
HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Viewer:
    def __init__(self, digest: Digest, job_id: str | None) -> None:
        self.token = secrets.token_urlsafe(24)
        self.app = web.Application(middlewares=[self._guard])
        self.app.router.add_get("/", self._page)
        self.app.router.add_get("/stream", self._stream)
        self.app.router.add_get("/stack", self._stack)
        self.app.router.add_get("/metrics", self._metrics)
        self._digest, self._job_id = digest, job_id
        self._backlogs: set[Backlog] = set()
        self._opened = asyncio.Event()
        self._summary: tuple[float, dict[str, Any]] | None = None
        if job_id is None:
            self._opened.set()

    async def follow(self, connection: socket.socket) -> None:
        """Take in the job's stream until it ends."""
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        try:
            with suppress(ConnectionError):
                while data := await reader.read(1 << 16):
                    for frame in self._digest.decoder.feed(data):
                        self._digest.add(frame)
                        self._opened.set()
                        for backlog in self._backlogs:
                            backlog.add(frame)
        finally:
            writer.close()
        client.check_admitted(str(self._job_id), self._digest.decoder)
        self._digest.live, self._summary = False, None
        self._opened.set()
        for backlog in self._backlogs:
            backlog.close()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Any port passes, since a tunnel may end at another one. Other names are how DNS rebinding gets in.
        host = request.headers.get("Host", "")
        name = host if host.endswith("]") else host.rpartition(":")[0] or host
        if name.lower() not in ("127.0.0.1", "localhost", "[::1]"):
            raise web.HTTPForbidden(text="The viewer answers only to localhost; reach it with `ssh -L`.\n")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="Requests from other sites are refused.\n")
        token = request.query.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
            raise web.HTTPForbidden(text="Open the whole URL that charmlike printed, with its token.\n")
        return await handler(request)

    async def _page(self, request: web.Request) -> web.Response:
        return web.Response(text=document(), content_type="text/html", headers=HEADERS)

    async def _metrics(self, request: web.Request) -> web.Response:
        from charmlike.viz.web.metrics import exposition

        await self._opened.wait()
        headers = HEADERS | {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=exposition(self._digest), headers=headers)

    async def _stack(self, request: web.Request) -> web.Response:
        await self._opened.wait()
        pe = request.query.get("pe", "")
        if pe not in map(str, range(self._digest.job.pes)):
            raise web.HTTPBadRequest(text="The job has no such PE.\n")
        if self._job_id is None or not self._digest.live:
            raise web.HTTPGone(text="The job has ended.\n")
        try:
            return web.Response(text=await asyncio.to_thread(client.stack, self._job_id, int(pe)), headers=HEADERS)
        except ProfileError as error:
            raise web.HTTPBadGateway(text=f"{error}\n") from None

    async def _stream(self, request: web.Request) -> web.WebSocketResponse:
        """The page asks for each message, so a slow one gets coarser frames and nothing piles up on the way."""
        page = web.WebSocketResponse(compress=False, max_msg_size=64, timeout=LAST_WORDS_SECONDS)
        await page.prepare(request)
        await self._opened.wait()
        messages, backlog, history = Messages(self._digest), Backlog(), _batches(self._digest.history.frames())
        self._backlogs.add(backlog)
        if not self._digest.live:
            backlog.close()
        sent = None
        try:
            with suppress(ConnectionError):
                while (await page.receive()).type == WSMsgType.TEXT:
                    frames = history.pop(0) if history else await backlog.take()
                    summary = self._latest_summary()
                    await page.send_str(messages.next(frames, None if summary is sent else summary))
                    sent = summary
                    if not frames:
                        break
        finally:
            self._backlogs.remove(backlog)
        await page.close()
        return page

    def _latest_summary(self) -> dict[str, Any]:
        if self._summary is None or (self._digest.live and time.monotonic() - self._summary[0] > SUMMARY_SECONDS):
            self._summary = (time.monotonic(), self._digest.summary())
        return self._summary[1]

    async def wait_for_pages(self) -> None:
        deadline = time.monotonic() + LAST_WORDS_SECONDS
        while self._backlogs and time.monotonic() < deadline:
            await asyncio.sleep(0.01)


def _batches(frames: list[Frame]) -> list[list[Frame]]:
    batches: list[list[Frame]] = []
    size = MESSAGE_BYTES
    for frame in frames:
        if size >= MESSAGE_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(frame)
        size += frame.nbytes
    return batches


def serve(digest: Digest, job_id: str | None, port: int, *, follow: bool) -> None:
    """Print the URL, and serve until interrupted or, with `follow`, until the job ends."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ProfileError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None
    with listener:
        question = {"want": "stream"}
        connection = None if job_id is None else client.connect(job_id, question, STARTING_SECONDS if follow else 0)
        uvloop.run(_serve(Viewer(digest, job_id), listener, connection, follow))


async def _serve(viewer: Viewer, listener: socket.socket, connection: socket.socket | None, follow: bool) -> None:
    runner = web.AppRunner(viewer.app, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={viewer.token}"
        print(url, flush=True)
        if connection is not None:
            await viewer.follow(connection)
        if connection is None or not follow:
            await asyncio.Event().wait()
        await viewer.wait_for_pages()
    finally:
        await runner.cleanup()
