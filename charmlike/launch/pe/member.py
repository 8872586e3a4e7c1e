"""The PE's side of the bootstrap: joining a job, reporting to its agent, and leaving."""

import faulthandler
import marshal
import os
import signal
import sys
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from charmlike.launch import wire
from charmlike.launch.outcome import FAILED, Outcome, exit_status, status_after
from charmlike.launch.pe import copies, ticket, unwinding
from charmlike.launch.wire import Place
from charmlike.runtime.job import Layout

Snapshot = Callable[[FrameType | None], Any]

ticket.claim_exported()
copies.claim()


class Member:
    """A PE's place in its job. It is the runtime's `Supervisor`."""

    def __init__(
        self, place: Place, layout: Layout, transport_fd: int, profile_fd: int, stack_fd: int, windows_fd: int
    ) -> None:
        self.job_id = place.job_id
        self.host_names = place.host_names
        self.transport = place.transport
        self.address = place.address
        self.keys = place.keys
        self.layout = layout
        self.transport_fd = transport_fd
        self.profile_fd = profile_fd
        self.windows_fd = windows_fd
        self._pid = os.getpid()
        self._outcome: Outcome | None = None
        self._snapshot: Snapshot | None = None
        self._stop: Callable[[], None] = lambda: None
        self._left = False
        signal.signal(wire.DUMP_STACK, signal.SIG_IGN)  # what faulthandler puts back as Python ends
        faulthandler.register(wire.DUMP_STACK, stack_fd, all_threads=True)
        signal.signal(wire.ATTENTION, self._on_attention)

    def exit(self, status: int) -> None:
        self._decide(Outcome(exit_status(status)))

    def fail(self, report: str, error: bytes | None) -> None:
        self._decide(Outcome(FAILED, report, error))

    def exchange(self, value: Any) -> list[Any]:
        """Every PE's value, in order, once all have called this. It is for start-up, and data that `marshal` takes."""
        return [value]

    def checkpointed(self, folder: str) -> None:
        """Only a launcher can start the job again."""

    def serve_windows(self) -> None:
        """Have the agent serve this host's windows to other hosts."""

    def on_inspect(self, snapshot: Snapshot) -> None:
        """`snapshot(frame)` says what this PE is doing, in data that `marshal` takes. A signal handler calls it."""
        self._snapshot = snapshot

    def on_repeated_stop(self, stop: Callable[[], None]) -> None:
        """A signal handler calls `stop` if SystemExit has not made this PE leave: a bare `except` swallows it."""
        self._stop = stop

    def leave(self) -> int:
        """The scheduler has stopped in good order. Return the status for this process to exit with."""
        if not self._left and os.getpid() == self._pid:
            self._left = True
            self._announce_leaving()
            unwinding.limit_wait_for_threads()
        return self._outcome.status if self._outcome else 0

    def _decide(self, outcome: Outcome) -> None:
        if os.getpid() == self._pid and outcome.outranks(self._outcome):
            self._outcome = outcome
            ticket.flush_output()
            self._announce(outcome)

    def _announce(self, outcome: Outcome) -> None:
        raise NotImplementedError

    def _announce_leaving(self) -> None:
        raise NotImplementedError

    def _on_attention(self, number: int, frame: FrameType | None) -> None:
        if self._left:
            unwinding.stop_waiting_for_threads(frame)


class _LaunchedMember(Member):
    def __init__(self, inbox: wire.Inbox, place: Place, layout: Layout, descriptors: list[int]) -> None:
        self._inbox = inbox
        self._sending = allocate_lock()
        self._attention_deferred = False
        super().__init__(place, layout, *descriptors)
        os.register_at_fork(after_in_child=inbox.connection.close)

    def _announce(self, outcome: Outcome) -> None:
        if not self._send("outcome", *outcome) and outcome.report:
            print(outcome.report, file=sys.stderr, flush=True)

    def exchange(self, value: Any) -> list[Any]:
        answer: list[int] = []
        requests = []
        with self._sending:  # so that the signal handler leaves the socket alone
            wire.send(self._inbox.connection, "offer", marshal.dumps(value))
            while (message := self._inbox.wait(answer))[0] != "exchanged":
                if message[0] == "stop":
                    self._obey(message, None)
                requests.append(message)
        with open(answer[0], "rb", buffering=0) as file:  # all the PEs share its position
            offers = marshal.loads(os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0))
        for request in requests:
            self._obey(request, None)
        self._attend_if_deferred()
        return [marshal.loads(offer) for offer in offers]

    def checkpointed(self, folder: str) -> None:
        self._send("checkpointed", folder)

    def serve_windows(self) -> None:
        self._send("windows")

    def _announce_leaving(self) -> None:
        self._send("left")

    def _send(self, *message: object) -> bool:
        """False if the agent has gone. Then a keeper is about to end this process, but mpiexec is not."""
        sent = False
        with self._sending, suppress(ConnectionError):
            wire.send(self._inbox.connection, *message)
            sent = True
        self._attend_if_deferred()
        return sent

    def _attend_if_deferred(self) -> None:
        if self._attention_deferred:
            self._attention_deferred = False
            os.kill(self._pid, wire.ATTENTION)

    def _on_attention(self, number: int, frame: FrameType | None) -> None:
        if self._left:
            return super()._on_attention(number, frame)
        if self._sending.locked():  # neither an answer nor SystemExit may cut a message in two
            self._attention_deferred = True
            return
        self._inbox.read()
        while request := self._inbox.pop():
            self._obey(request, frame)

    def _obey(self, request: wire.Message, frame: FrameType | None) -> None:
        if request[0] == "stop":
            unwinding.unwind(request[1], frame)
            self._outcome = self._outcome or Outcome(request[1])
            self._stop()
        elif request[0] == "terminate":
            _terminate(frame)
        elif self._snapshot:
            ticket.flush_output()
            self._send("snapshot", self._snapshot(frame))


def _terminate(frame: FrameType | None) -> None:
    """A program with no handler for SIGTERM unwinds, so that its `finally` blocks run and its files are flushed."""
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        unwinding.unwind(status_after(signal.SIGTERM), frame)
    else:
        signal.raise_signal(signal.SIGTERM)


def join() -> Member:
    """Join the job that this process was started for, or else make it a job of one PE."""
    held = ticket.obtain()
    if held is None:
        from charmlike.launch.pe.solo import SoloMember

        return SoloMember()
    # A request that comes while the handler is being changed stays pending until the new one can read it.
    signal.pthread_sigmask(signal.SIG_BLOCK, {wire.ATTENTION})
    try:
        return _join(held)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {wire.ATTENTION})


def _join(held: ticket.Ticket) -> Member:
    inbox = wire.Inbox(held.connect())
    wire.send(inbox.connection, "join", held.pe)
    descriptors: list[int] = []
    try:
        _, *place, cores, memory = inbox.wait(descriptors)
    except ConnectionError:
        raise ConnectionError(f"the job has ended, or another process is already its PE {held.pe}") from None
    if len(descriptors) < 4:
        raise OSError("too many files are open for this PE to join its job; raise the limit with `ulimit -n`")
    return _LaunchedMember(inbox, Place(*place), Layout(held.pe, Place(*place).hosts, cores, memory), descriptors)
