"""What a host's agent and the head of several hosts have in common: deciding how the job ends, and showing it."""

import asyncio
import errno
import os
import signal
import socket
from collections.abc import Callable, Coroutine
from typing import Any

from charmlike.launch import wire
from charmlike.launch.agent import inspection
from charmlike.launch.agent.output import Output
from charmlike.launch.agent.watch import Watch
from charmlike.launch.outcome import FAILED, OUT_OF_TIME, Outcome, status_after
from charmlike.launch.plan import Plan
from charmlike.launch.timing import MONITOR_DELAY

_TIME_FOR_READER = 1.0  # to take the last output, once the user has asked for the job to end


class Overseer:
    _output: Output
    _watch: Watch

    def __init__(self, plan: Plan, *, prints_report: bool) -> None:
        self._plan = plan
        self._prints_report = prints_report
        self._loop = asyncio.get_running_loop()
        self._outcome: Outcome | None = None
        self._monitor_timer: asyncio.TimerHandle | None = None
        self._inspecting = False
        self._stopping_all = False
        self._cut_short = False  # by the user or the time limit
        self._all_gone = asyncio.Event()
        self._told_to_end = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    def _see_all_out(self) -> None:
        """Called when the outcome is first known, and again if the PEs must be stopped at once."""
        raise NotImplementedError

    def _kill_all(self) -> None:
        raise NotImplementedError

    async def _signal_all(self, number: int) -> None:
        raise NotImplementedError

    async def _look(self) -> list[inspection.Part]:
        raise NotImplementedError

    def follow_caller(self, caller: socket.socket) -> None:
        self._listen(wire.Inbox(caller), self._on_caller, on_close=lambda: self._on_signal(signal.SIGHUP))

    def _on_caller(self, kind: str, number: int, inspect: bool) -> None:
        self._spawn(self._pass_signal_on(number, inspect))

    async def _pass_signal_on(self, number: int, inspect: bool) -> None:
        if inspect and (lines := inspection.describe(await self._look())):
            self._output.say("\n".join(lines))
        await self._signal_all(number)

    def _limit_time(self, used: float = 0) -> None:
        if limit := self._plan.timelimit:
            self._loop.call_later(limit - used, self._interrupt, OUT_OF_TIME, f"the time limit of {limit:g} s is up")

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(asyncio.create_task(work))

    def _listen(self, inbox: wire.Inbox, handle: Callable[..., None], on_close: Callable[[], None]) -> None:
        def on_readable() -> None:
            inbox.deliver(handle)
            if inbox.closed:
                self._loop.remove_reader(inbox.connection.fileno())
                on_close()

        self._loop.add_reader(inbox.connection.fileno(), on_readable)

    def _note(self, text: str) -> None:
        if self._plan.verbose:
            self._output.say(f"charmlike: {text}")

    def _remark_if_never_started(self, anyone_joined: bool, status: int) -> None:
        if not (anyone_joined or self._outcome or status):
            self._output.say("charmlike: the program ended without calling charm.start, so each PE just ran it alone")

    async def _finish_output(self) -> None:
        written = asyncio.create_task(self._output.finish())
        await asyncio.wait([written, asyncio.create_task(self._told_to_end.wait())], return_when="FIRST_COMPLETED")
        await asyncio.wait([written], timeout=_TIME_FOR_READER)

    # Monitoring

    @property
    def _watched_from_the_start(self) -> bool:
        return bool(self._plan.view or self._plan.record or os.environ.get("CHARMLIKE_SINKS"))

    async def _start_watching(self) -> None:
        """Before any PE is admitted, so that the URL comes first and even the shortest job is seen."""
        try:
            await self._watch.start(self._plan.record)
        except OSError as error:
            self._abort(Outcome(FAILED, f"charmlike: cannot start the monitor: {error}"))
            return
        if self._plan.view:
            if url := await self._watch.start_viewer(self._plan.port):
                self._output.show(url)
            else:
                self._abort(Outcome(FAILED, "charmlike: the viewer could not start"))

    def _postpone_monitor(self) -> None:
        """Its imports hold up this loop, so they wait for a lull in the PEs' arrivals."""
        if self._monitor_timer:
            self._monitor_timer.cancel()
        self._monitor_timer = self._loop.call_later(MONITOR_DELAY, self._on_lull)

    def _on_lull(self) -> None:
        if not self._outcome and not self._all_gone.is_set():
            self._spawn(self._start_monitor())

    async def _start_monitor(self) -> None:
        try:
            await self._watch.start()
        except Exception as error:  # the job is worth more than its picture
            self._output.say(f"charmlike: this job cannot be viewed, because its monitor failed: {error!r}")

    async def _stop_watching(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)
        try:
            await self._watch.close()
        except OSError as error:
            self._decide(Outcome(FAILED, f"charmlike: cannot record to {self._plan.record}: {error.strerror}"))

    # Ending

    def _decide(self, outcome: Outcome) -> None:
        """Adopt an outcome. The PEs tell each other to stop, and get time to do so."""
        if self._inspecting or not outcome.outranks(self._outcome):
            return
        first, self._outcome = self._outcome is None, outcome
        self._report(outcome)
        if first:
            self._see_all_out()

    def _report(self, outcome: Outcome) -> None:
        if outcome.report and self._prints_report:
            self._output.say(outcome.report)

    def _abort(self, outcome: Outcome) -> None:
        """Adopt an outcome that the PEs know nothing of, and stop them now."""
        self._decide(outcome)
        if not self._stopping_all and not self._inspecting:
            self._stopping_all = True
            self._see_all_out()

    def _on_output_error(self, error: OSError) -> None:
        self._cut_short = True
        if error.errno == errno.EPIPE:  # as in `| head`: end in silence, like any other command
            self._abort(Outcome(status_after(signal.SIGPIPE), ""))
        else:
            self._abort(Outcome(FAILED, f"charmlike: cannot write the job's output: {error.strerror}"))

    def _handle_signals(self) -> None:
        numbers = {signal.SIGINT, signal.SIGTERM}
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            numbers.add(signal.SIGHUP)
        for number in numbers:
            self._loop.add_signal_handler(number, self._on_signal, number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    def _on_signal(self, number: signal.Signals) -> None:
        if self._inspecting and number == signal.SIGINT:  # one Ctrl-C can come both directly and through a caller
            return
        if self._told_to_end.is_set() or (self._outcome and number == signal.SIGINT):
            self._decide(Outcome(status_after(number), "charmlike: interrupted"))
            self._kill_all()
        elif number == signal.SIGINT:
            self.interrupt()
        else:
            self._abort(Outcome(status_after(number), f"charmlike: ended by {number.name}"))
        self._cut_short = True
        self._told_to_end.set()

    def interrupt(self) -> None:
        """Act on Ctrl-C."""
        self._interrupt(status_after(signal.SIGINT), "interrupted")

    def _interrupt(self, status: int, reason: str) -> None:
        self._cut_short = True
        if not self._outcome and not self._inspecting and not self._all_gone.is_set():
            self._inspecting = True  # whatever else happens from now on is a consequence
            self._spawn(self._inspect(status, reason))

    async def _inspect(self, status: int, reason: str) -> None:
        report = f"charmlike: {reason}"
        try:
            report = "\n".join([report, *inspection.describe(await self._look())])
        finally:
            self._inspecting = False
            self._abort(Outcome(status, report))
