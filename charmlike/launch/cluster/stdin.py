"""The head's standard input, read a piece at a time as the host of PE 0 asks for it."""

import asyncio
import errno
import os
import select
import signal
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from charmlike.launch import linux

_PIECE = 1 << 16


class Input:
    def __init__(self, *, replayable: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._kept = linux.anonymous_file("input") if replayable else None
        self._position = 0
        self._ended = False
        self._reading = False
        self._deliver: Callable[[bytes], None] | None = None
        self._requests: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def rewind(self) -> None:
        """A new try of the job reads the same input as the first."""
        self._position = 0
        self._deliver = None

    def read(self, deliver: Callable[[bytes], None]) -> None:
        """Call `deliver` with the next piece, which is empty at the end."""
        data = b"" if self._kept is None else os.pread(self._kept, _PIECE, self._position)
        if data or self._ended:
            self._position += len(data)
            deliver(data)
            return
        self._deliver = deliver
        if not self._reading:
            self._reading = True
            self._requests.put(None)

    def _on_piece(self, data: bytes) -> None:
        self._reading, self._ended = False, not data
        if self._kept is not None:
            os.write(self._kept, data)
        if self._deliver:
            self._position += len(data)
            self._deliver(data)

    def _work(self) -> None:
        # Or a job in the background would be stopped for reading the terminal, though its program never does.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN})
        while True:
            self._requests.get()
            self._loop.call_soon_threadsafe(self._on_piece, _next_piece())


def _next_piece() -> bytes:
    while True:
        try:
            select.select([0], [], [])
            return os.read(0, _PIECE)
        except BlockingIOError:
            continue
        except OSError as error:
            if error.errno != errno.EIO or not os.isatty(0):
                return b""
            time.sleep(0.2)  # until the job is in the foreground again
