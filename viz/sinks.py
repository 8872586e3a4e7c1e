"""Where frames go from the root of the tree."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from charmlike.viz import plugins, wire
from charmlike.viz.frame import Frame
from charmlike.viz.history import Backlog
from charmlike.viz.job import JobInfo

PATIENCE = 100  # frames; ten seconds of a stalled disk cost no detail
CLOSE_SECONDS = 10


class Sink(Protocol):
    """Both methods are called from the agent's event loop and must not block: see Threaded."""

    def add(self, frame: Frame) -> None: ...

    async def close(self) -> None: ...


class BlockingSink(Protocol):
    """What a user writes. It may take its time, and then gets coarser frames."""

    def add(self, frame: Frame) -> None: ...

    def close(self) -> None: ...


class Threaded:
    """Runs a blocking sink on a thread of its own. If it fails, that is reported once and the job goes on."""

    def __init__(self, sink: BlockingSink, name: str) -> None:
        self.error: BaseException | None = None
        self._sink = sink
        self._name = name
        self._backlog = Backlog(PATIENCE)
        self._task = asyncio.create_task(self._pump())

    def add(self, frame: Frame) -> None:
        if not self._task.done():
            self._backlog.add(frame)

    async def close(self) -> None:
        self._backlog.close()
        try:
            await asyncio.wait_for(self._task, CLOSE_SECONDS)
        except TimeoutError:
            plugins.warn(f"{self._name} did not finish within {CLOSE_SECONDS} s of the job's end")

    async def _pump(self) -> None:
        thread = ThreadPoolExecutor(1)

        def call(method: Callable[..., None], *args: Frame) -> asyncio.Future[None]:
            return asyncio.get_running_loop().run_in_executor(thread, method, *args)

        try:
            while frames := await self._backlog.take():
                for frame in frames:
                    await call(self._sink.add, frame)
            await call(self._sink.close)
        except plugins.FAILURES as error:
            self.error = error
            reason = error if isinstance(error, OSError) else repr(error)
            plugins.warn(f"{self._name} failed and gets no more of the profile: {reason}")
        finally:
            thread.shutdown(wait=False)


class Recording:
    """Writes each frame through to a file, so that a crash loses at most the last one."""

    def __init__(self, path: str, job: JobInfo, started: float) -> None:
        self._file = open(path, "wb")  # noqa: SIM115 - it stays open until close()
        self._encoder = wire.Encoder()
        self._opening = wire.opening(job, started)

    def add(self, frame: Frame) -> None:
        self._write(self._encoder.encode(frame))

    def close(self) -> None:
        self._write(wire.ending())
        self._file.close()

    def _write(self, data: bytes) -> None:
        try:
            self._file.write(self._opening + data)
            self._file.flush()
        except OSError:
            self._file.raw.close()
            raise
        self._opening = b""
