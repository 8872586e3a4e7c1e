"""A process through which the head starts hosts: a remote shell, srun, mpiexec, or Python itself."""

import asyncio
import ctypes  # noqa: F401 - or each child would import it, between fork and exec
import os
import re
import signal
import subprocess
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from charmlike.launch import linux
from charmlike.launch.agent.loop import ready, write_all
from charmlike.launch.cluster.nodelist import expand
from charmlike.launch.cluster.orders import refusal_in
from charmlike.launch.outcome import describe_end

_TIME_TO_GO = 2.5
_LINES_KEPT = 8
_FAILED_TASK = re.compile(r"srun: error: (\w[\w.,\[\]-]*): tasks? \d")


class Command(NamedTuple):
    title: str  # what messages call it
    words: list[str]
    hosts: set[str]
    feed: bytes | None = None  # its standard input, which then stays open; None leaves it the launcher's own streams
    environment: dict[str, str] | None = None


class Starter:
    def __init__(
        self,
        command: Command,
        on_refusal: Callable[[str, str], None],
        on_end: Callable[["Starter", str], None],
        say: Callable[[str], None],
    ) -> None:
        self.hosts = command.hosts
        self.returncode: int | None = None
        self._command = command
        self._on_refusal = on_refusal
        self._say = say
        self._last_words: deque[str] = deque(maxlen=_LINES_KEPT)
        self._unfinished = b""
        self._fed = False
        self._process: subprocess.Popen[bytes] | None = None
        self._task = asyncio.create_task(self._follow(on_end))

    async def _follow(self, on_end: Callable[["Starter", str], None]) -> None:
        command, head = self._command, os.getpid()
        piped = None if command.feed is None else subprocess.PIPE
        try:
            process = self._process = subprocess.Popen(
                command.words,
                bufsize=0,
                stdin=piped,
                stdout=piped,
                stderr=piped and subprocess.STDOUT,
                env=command.environment,
                start_new_session=True,  # Ctrl-C is the head's to act on
                preexec_fn=lambda: linux.signal_when_orphaned(head, signal.SIGTERM),
            )
        except OSError as error:
            self.returncode = 127
            on_end(self, f"cannot run {command.words[0]}: {error.strerror}")
            return
        loop = asyncio.get_running_loop()
        feeding = asyncio.create_task(self._feed())
        if process.stdout:
            os.set_blocking(process.stdout.fileno(), False)
            loop.add_reader(process.stdout.fileno(), self._read)
        ended = linux.open_process(process.pid)
        await ready(ended)
        os.close(ended)
        feeding.cancel()
        await asyncio.wait([feeding])
        if process.stdout:
            self._read()
            self._take(self._unfinished)
            loop.remove_reader(process.stdout.fileno())
        with process:
            self.returncode = process.wait()
        on_end(self, f"{command.title} {describe_end(self.returncode)}{self._said()}")

    async def _feed(self) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                await write_all(self._process.stdin.fileno(), self._command.feed or b"")
            self._fed = True

    def _read(self) -> None:
        assert self._process and self._process.stdout
        data = self._process.stdout.read(1 << 16)
        if data == b"":
            asyncio.get_running_loop().remove_reader(self._process.stdout.fileno())
        *lines, self._unfinished = (self._unfinished[-(1 << 16) :] + (data or b"")).split(b"\n")
        for line in lines:
            self._take(line)

    def _take(self, line: bytes) -> None:
        text = line.decode(errors="replace").rstrip()
        if refusal := refusal_in(text):
            self._on_refusal(*refusal)
        elif text.startswith("charmlike: "):  # an agent's warning; the rest is mostly a login's greetings
            self._say(text)
        elif text:
            self._last_words.append("".join(each if each.isprintable() else " " for each in text))
            if failed := _FAILED_TASK.match(text):  # srun itself goes on until all its tasks have ended
                for node in expand(failed[1]):
                    if node.name in self.hosts:
                        self._on_refusal(node.name, f"its task ended{self._said()}")

    def _said(self) -> str:
        return "".join([", after saying:", *(f"\n  {line}" for line in self._last_words)]) if self._last_words else ""

    async def end(self, patience: float) -> None:
        """Wait for it to go, and see that it does."""
        await asyncio.wait([self._task], timeout=patience)
        if self._process and self._process.stdin and self._fed:
            self._process.stdin.close()
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self._process and not self._task.done():
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, number)
                await asyncio.wait([self._task], timeout=_TIME_TO_GO)
