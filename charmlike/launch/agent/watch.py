"""The agent as host to the monitor and the viewer."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from charmlike.launch import linux, wire
from charmlike.launch.agent.loop import ready

if TYPE_CHECKING:
    from subprocess import Popen

    from charmlike.viz.monitor import Monitor

_TIME_FOR_STACK = 1.0
_TIME_FOR_VIEWER_TO_END = 1.0


class Watch:
    def __init__(
        self,
        command: list[str],
        hosts: tuple[tuple[int, ...], ...],
        cores: int,
        pages: dict[int, int],
        stack_fd: int,
        pid_of: Callable[[int], int | None],
    ) -> None:
        """All PEs write their stacks to `stack_fd`. `pid_of` gives None for a PE whose scheduler is not running."""
        self.job_id = str(os.getpid())
        self.tree: tuple[Any, ...] | None = None  # the fields of a Tree, in a job that has a head
        self._job = (command, hosts, cores)
        self._pages = pages
        self._stack_fd = stack_fd
        self._pid_of = pid_of
        self._one_stack_at_a_time = asyncio.Lock()
        self._starting = asyncio.Lock()
        self._monitor: Monitor | None = None
        self._viewer: Popen[bytes] | None = None

    async def start(self, record: str | None = None) -> None:
        async with self._starting:
            if self._monitor is None:
                os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or NumPy would start an idle thread for each core
                if self.tree:  # on a slow file system these take seconds, for which the links must not fall silent
                    for name in ("charmlike.viz.monitor", "charmlike.viz.overlay"):
                        await asyncio.to_thread(import_module, name)
                from charmlike.viz.monitor import JobInfo, Monitor, Tree

                job, tree = JobInfo(self.job_id, *self._job), Tree(*self.tree) if self.tree else None
                monitor = Monitor(job, self._pages, record=record, stack_of=self.stack_of, tree=tree)
                await monitor.start()
                self._monitor = monitor

    async def start_viewer(self, port: int | None) -> bytes:
        """Return the line with the viewer's URL. If it cannot serve, it says why itself, and this returns nothing."""
        import subprocess

        agent = os.getpid()
        command = [sys.executable, "-P", "-m", "charmlike", "view", self.job_id, "--follow"]
        self._viewer = subprocess.Popen(
            command + (["--port", str(port)] if port else []),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,  # out of Ctrl-C's reach, so that it shows the job to the end
            preexec_fn=lambda: linux.signal_when_orphaned(agent, signal.SIGKILL),
        )
        assert self._viewer.stdout
        await ready(self._viewer.stdout.fileno())
        os.set_blocking(self._viewer.stdout.fileno(), True)  # uvloop unset it, and the line may come in two writes
        return self._viewer.stdout.readline()

    def running(self, pe: int) -> tuple[str, float] | None:
        return self._monitor.running(pe) if self._monitor else None

    async def stack_of(self, pe: int) -> str:
        """The PE's Python stacks as faulthandler writes them, or nothing if it does not answer."""
        async with self._one_stack_at_a_time:
            pid = self._pid_of(pe)
            if pid is None:
                return ""
            os.ftruncate(self._stack_fd, 0)
            os.lseek(self._stack_fd, 0, os.SEEK_SET)  # the PEs share this offset
            with suppress(ProcessLookupError):
                os.kill(pid, wire.DUMP_STACK)
            size = 0
            for _ in range(int(_TIME_FOR_STACK / 0.02)):  # nothing marks the end of a dump but that it stops growing
                await asyncio.sleep(0.02)
                before, size = size, os.fstat(self._stack_fd).st_size
                if size == before != 0:
                    break
            return os.pread(self._stack_fd, size, 0).decode(errors="replace")

    async def close(self) -> None:
        async with self._starting:
            if self._monitor:
                await self._monitor.close()
        if self._viewer and self._viewer.stdout:
            with suppress(TimeoutError):
                await asyncio.wait_for(ready(self._viewer.stdout.fileno()), _TIME_FOR_VIEWER_TO_END)
            self._viewer.kill()
            self._viewer.wait()
