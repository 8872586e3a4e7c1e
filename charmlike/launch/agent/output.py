"""Forwarding the PEs' output: promptly, in whole lines, byte for byte, and in bounded memory."""

import asyncio
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from charmlike.launch.pe.streams import ANNOUNCEMENT, Streams

_CHUNK = 1 << 16
_MOST_WAITING = 1 << 20  # bytes, for a reader or for a turn; past it the PEs block, as on any full pipe
_PATIENCE = 1.0  # seconds that an unfinished line, such as a prompt or a progress bar, may hold up other PEs' lines


class Lines:
    """Merges byte streams so that no line has bytes of two. An unfinished line is shown at once, and holds its turn."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self.holder: int | None = None
        self.waiting: dict[int, bytearray] = {}

    def add(self, source: int, data: bytes) -> None:
        if not self.waiting and self.holder in (None, source):
            self._show(source, data)
            return
        if source == self.holder:
            end = data.rfind(b"\n") + 1 or len(data)
            self._show(source, data[:end])
            data = data[end:]
        if data:
            self.waiting.setdefault(source, bytearray()).extend(data)
        self._take_turns()

    def break_line(self) -> None:
        if self.holder is not None:
            self._show(self.holder, b"\n")
        self._take_turns()

    def flush(self) -> None:
        while self.waiting:
            self.break_line()

    def _take_turns(self) -> None:
        if self.holder is not None:
            return
        for source, data in list(self.waiting.items()):
            end = data.rfind(b"\n") + 1
            if end:
                self._write(bytes(data[:end]))
                del data[:end]
            if not data:
                del self.waiting[source]
        if self.waiting:
            source = next(iter(self.waiting))
            self._show(source, bytes(self.waiting.pop(source)))

    def _show(self, source: int, data: bytes) -> None:
        self._write(data)
        self.holder = None if data.endswith(b"\n") else source


class Sink:
    """One of the launcher's own streams. A thread writes to it, as O_NONBLOCK would change it for the shell too."""

    def __init__(self, descriptor: int, on_room: Callable[[], None], on_error: Callable[[OSError], None]) -> None:
        self._descriptor = descriptor
        self._on_room = on_room
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._next = bytearray()
        self._handed: SimpleQueue[bytearray] = SimpleQueue()
        self.idle = asyncio.Event()
        self.idle.set()
        threading.Thread(target=self._work, daemon=True).start()

    @property
    def full(self) -> bool:
        return len(self._next) > _MOST_WAITING

    def write(self, data: bytes) -> None:
        self._next += data
        if self.idle.is_set():
            self.idle.clear()
            self._loop.call_soon(self._hand_over)

    def _hand_over(self) -> None:
        data, self._next = self._next, bytearray()
        if data:
            self._handed.put(data)
        else:
            self.idle.set()
        self._on_room()

    def _work(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while True:
                rest = memoryview(self._handed.get())
                try:
                    while rest:
                        try:
                            rest = rest[os.write(self._descriptor, rest) :]
                        except BlockingIOError:
                            select.select([], [self._descriptor], [])
                except OSError as error:
                    self._loop.call_soon_threadsafe(self._on_error, error)
                self._loop.call_soon_threadsafe(self._hand_over)


class RelayedSink:
    """Stands for one of the head's streams on another host. The head acknowledges what it has had room for."""

    def __init__(self, send: Callable[[bytes], None], on_room: Callable[[], None]) -> None:
        self._send = send
        self._on_room = on_room
        self._next = bytearray()
        self._unacknowledged = 0
        self._abandoned = False
        self.idle = asyncio.Event()
        self.idle.set()

    @property
    def full(self) -> bool:
        return self._unacknowledged > _MOST_WAITING and not self._abandoned

    def write(self, data: bytes) -> None:
        if not self._next:
            asyncio.get_running_loop().call_soon(self.flush)
        self._next += data
        self._unacknowledged += len(data)

    def flush(self) -> None:
        if self._next:
            self._send(bytes(self._next))
            self._next.clear()

    def acknowledge(self, size: int) -> None:
        self._unacknowledged -= size
        self._on_room()

    def abandon(self) -> None:
        self._abandoned = True
        self._on_room()


MakeSink = Callable[[int, Callable[[], None], Callable[[OSError], None]], Sink | RelayedSink]


class _Destination:
    """A sink, and the rule for how long an unfinished line may keep it."""

    def __init__(self, sink: Sink | RelayedSink, on_room: Callable[[], None]) -> None:
        self.sink = sink
        self.lines = Lines(sink.write)
        self._on_room = on_room
        self._loop = asyncio.get_running_loop()
        self._held_since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def accepts(self, source: int) -> bool:
        return not self.sink.full and len(self.lines.waiting.get(source, b"")) < _MOST_WAITING

    def add(self, source: int, data: bytes) -> None:
        holder = self.lines.holder
        self.lines.add(source, data)
        # A huge line that is still pouring in keeps its turn. A progress bar does not.
        if self.lines.holder != holder or (source == holder and (len(data) >= select.PIPE_BUF or b"\n" in data)):
            self._held_since = self._loop.time()
        if self.lines.waiting and not self._timer:
            self._timer = self._loop.call_later(0.05, self._check_patience)

    def _check_patience(self) -> None:
        if self.sink.full:  # the holder is not the one who is slow
            self._held_since = self._loop.time()
        if self.lines.waiting and self._loop.time() - self._held_since >= _PATIENCE:
            self.lines.break_line()
            self._held_since = self._loop.time()
            self._on_room()
        self._timer = self._loop.call_later(0.05, self._check_patience) if self.lines.waiting else None


class Output:
    """Reads every PE's pipes, in the order in which their writes were announced."""

    def __init__(
        self,
        streams: Streams,
        on_error: Callable[[OSError], None],
        make_sink: MakeSink = Sink,
        on_room: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_room = on_room
        self._announcements = streams.announcements
        self._destinations = [
            _Destination(make_sink(targets[0], self._resume, on_error), self._resume) for targets in streams.targets
        ]
        self._pipes = [pipe.reader for pipe in streams.pipes]
        self._routes = [self._destinations[streams.targets.index(pipe.targets)] for pipe in streams.pipes]
        self._sources = {descriptor: source for source, descriptor in enumerate(self._pipes)}
        self._paused: set[int] = set()
        self._overdue: list[tuple[int, int]] = []  # announced, but not in the pipe when we looked
        self._ready = select.epoll()
        for descriptor in self._pipes:
            os.set_blocking(descriptor, False)
            self._ready.register(descriptor, select.EPOLLIN)
        asyncio.get_running_loop().add_reader(self._ready.fileno(), self._forward)

    @property
    def stalled(self) -> bool:
        """Whether PEs are waiting for our reader."""
        return any(destination.sink.full for destination in self._destinations)

    def say(self, text: str) -> None:
        """Write to standard error, on a line of its own and after all that the PEs have written so far."""
        self.catch_up()
        errors = self._destinations[-1]
        errors.lines.break_line()
        errors.sink.write(text.rstrip("\n").encode(errors="backslashreplace") + b"\n")

    def show(self, line: bytes) -> None:
        """Write a line of the launcher's own to standard output."""
        self._destinations[0].add(len(self._pipes), line)

    def relay(self, host: int, destination: int, data: bytes) -> None:
        """Take in another host's output."""
        self._destinations[destination].add(-1 - host, data)

    def accepts(self, host: int, destination: int) -> bool:
        return self._destinations[destination].accepts(-1 - host)

    async def finish(self) -> None:
        self.catch_up()
        for destination in self._destinations:
            await destination.sink.idle.wait()

    def catch_up(self) -> None:
        self._resume(everything=True)
        self._forward(_MOST_WAITING)
        for destination in self._destinations:
            destination.lines.flush()

    def _forward(self, most: int = _CHUNK) -> None:
        # The pipes first: whatever they hold was announced before it was written, so its announcement is there too.
        arrived = {}
        for descriptor, _ in self._ready.poll(0):
            data = _read(descriptor, most)
            if data == b"":
                self._ready.unregister(descriptor)
            elif data:
                arrived[self._sources[descriptor]] = bytearray(data)
        overdue, self._overdue = self._overdue, []
        for source, size in overdue:
            self._pass_on(source, size, arrived)
        for source, size in ANNOUNCEMENT.iter_unpack(_read(self._announcements, _CHUNK) or b""):
            if missing := self._pass_on(source, size, arrived):
                self._overdue.append((source, missing))
        for source, rest in arrived.items():  # from C code or a subprocess
            if rest:
                self._routes[source].add(source, bytes(rest))
            if not self._routes[source].accepts(source):
                self._ready.unregister(self._pipes[source])
                self._paused.add(source)

    def _pass_on(self, source: int, size: int, arrived: dict[int, bytearray]) -> int:
        """Forward one announced write, and return how much of it has yet to come."""
        if source in self._paused:
            return 0
        held = arrived.get(source, bytearray())
        data = bytes(held[:size])
        del held[:size]
        if len(data) < size:
            data += _read(self._pipes[source], min(size - len(data), _CHUNK)) or b""
        if data:
            arrived[source] = held
            self._routes[source].add(source, data)
        return size - len(data)

    def _resume(self, *, everything: bool = False) -> None:
        for source in [source for source in self._paused if everything or self._routes[source].accepts(source)]:
            self._paused.remove(source)
            self._ready.register(self._pipes[source], select.EPOLLIN)
        self._on_room()


def _read(descriptor: int, most: int) -> bytes | None:
    try:
        return os.read(descriptor, most)
    except BlockingIOError:
        return None
