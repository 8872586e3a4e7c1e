"""One PE as its agent sees it, and the steps by which it is made to end."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from charmlike.launch import wire
from charmlike.launch.timing import TIME_TO_UNWIND

_TIME_TO_REPEAT = 0.1


class Process:
    def __init__(self, pe: int) -> None:
        self.pe = pe
        self.pid: int | None = None  # the keeper's child, which may be a wrapper
        self.member_pid: int | None = None  # the process that joined
        self.inbox: wire.Inbox | None = None
        self.left = False
        self.stopped = False
        self.killed = False
        self.returncode: int | None = None
        self.snapshot: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._next_step: asyncio.TimerHandle | None = None

    @property
    def joined(self) -> bool:
        return self.member_pid is not None

    @property
    def scheduling(self) -> bool:
        return self.joined and not self.left and self.returncode is None

    def ask(self, *request: object) -> None:
        """Interrupt the PE's Python code with a request. One that has not joined takes any request for "stop"."""
        if self.inbox:
            with suppress(OSError):
                wire.send(self.inbox.connection, *request)
        self._signal(self.member_pid or self.pid, wire.ATTENTION)

    def stop(self, status: int, time_to_unwind: float = TIME_TO_UNWIND) -> None:
        """Raise SystemExit in the PE, and kill it if that does not help."""

        def ask_again() -> None:  # a finalizer may have swallowed the first, or Python now waits for a thread
            self.ask("stop", status)
            self.then(time_to_unwind - _TIME_TO_REPEAT, self.kill)

        self.stopped = True
        self.ask("stop", status)
        self.then(_TIME_TO_REPEAT, ask_again)

    def pass_on(self, number: int) -> None:
        """SIGTERM goes as a request, so that a PE with no handler for it can unwind."""
        if number == signal.SIGTERM:
            self.ask("terminate")
        else:
            self._signal(self.member_pid, number)

    def kill(self) -> None:
        self.killed = True
        self._signal(self.member_pid, signal.SIGKILL)
        self._signal(self.pid, signal.SIGKILL)

    def then(self, delay: float, step: Callable[[], None]) -> None:
        """Take this step unless the PE ends first, in place of any other that was planned."""
        if self._next_step:
            self._next_step.cancel()
        self._next_step = asyncio.get_running_loop().call_later(delay, self._take, step)

    def _take(self, step: Callable[[], None]) -> None:
        if self.returncode is None:
            step()

    def _signal(self, pid: int | None, number: int) -> None:
        if pid and self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
