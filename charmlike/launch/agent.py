"""A host's agent: it admits the PEs, decides the job's outcome, and sees every PE to its end."""

import asyncio
import errno
import os
import signal
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import uvloop

from charmlike.launch import linux, wire
from charmlike.launch.outcome import FAILED, OUT_OF_TIME, Outcome, describe_end, status_after
from charmlike.launch.output import Output
from charmlike.launch.picture import picture
from charmlike.launch.plan import Plan
from charmlike.launch.process import Process
from charmlike.launch.streams import Streams
from charmlike.launch.timing import MONITOR_DELAY, TIME_TO_FINALIZE, TIME_TO_RETURN, TIME_TO_UNWIND_AFTER_CRASH
from charmlike.launch.watch import Watch

_TIME_FOR_READER = 1.0  # to take the last output, once the user has asked for the job to end


def supervise(
    plan: Plan,
    cores: int,
    listener: socket.socket,
    keeper: socket.socket,
    streams: Streams,
    caller: socket.socket | None,
) -> Outcome:
    async def serve() -> Outcome:
        return await Agent(plan, cores, streams, prints_report=caller is None).run(listener, keeper, caller)

    return uvloop.new_event_loop().run_until_complete(serve())


class Agent:
    def __init__(self, plan: Plan, cores: int, streams: Streams, *, prints_report: bool) -> None:
        self._plan = plan
        self._prints_report = prints_report
        self._loop = asyncio.get_running_loop()
        self._output = Output(streams, self._on_output_error)
        self._processes = [Process(pe) for pe in range(plan.pes)]
        hosts = (tuple(range(plan.pes)),)
        self._welcome = wire.encode("welcome", str(os.getpid()), hosts, cores, linux.usable_memory())
        self._transport = linux.anonymous_file("transport")
        self._stack = linux.anonymous_file("stack")
        self._pages = {pe: linux.anonymous_file("profile") for pe in range(plan.pes)}
        self._watch = Watch(plan.command, hosts, cores, self._pages, self._stack, self._scheduler_pid)
        self._outcome: Outcome | None = None
        self._monitor_timer: asyncio.TimerHandle | None = None
        self._inspecting = False
        self._stopping_all = False
        self._anyone_joined = False
        self._absentee: Process | None = None  # the first to end without having joined
        self._all_gone = asyncio.Event()
        self._told_to_end = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, listener: socket.socket, keeper: socket.socket, caller: socket.socket | None) -> Outcome:
        plan = self._plan
        self._handle_signals()
        self._listen(wire.Inbox(keeper), self._on_keeper, on_close=self._on_keeper_gone)
        if caller:
            self._listen(wire.Inbox(caller), self._on_caller, on_close=lambda: self._on_signal(signal.SIGHUP))
        if plan.timelimit:
            reason = f"the time limit of {plan.timelimit:g} s is up"
            self._loop.call_later(plan.timelimit, self._interrupt, OUT_OF_TIME, reason)
        if plan.timeout:
            self._loop.call_later(plan.timeout, self._check_started)
        if plan.view or plan.record or os.environ.get("CHARMLIKE_SINKS"):
            await self._start_watching()
        self._postpone_monitor()
        listener.setblocking(False)
        self._loop.add_reader(listener, self._accept, listener)

        await self._all_gone.wait()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        try:
            await self._watch.close()
        except OSError as error:
            self._decide(Outcome(FAILED, f"charmlike: cannot record to {plan.record}: {error.strerror}"))
        if not (self._anyone_joined or self._outcome or self._scripts_status()):
            self._output.say("charmlike: the program ended without calling charm.start, so each PE just ran it alone")
        await self._finish_output()
        return self._outcome or Outcome(self._scripts_status())

    def _scripts_status(self) -> int:
        return next((process.returncode for process in self._processes if process.returncode), 0)

    async def _finish_output(self) -> None:
        written = asyncio.create_task(self._output.finish())
        await asyncio.wait([written, asyncio.create_task(self._told_to_end.wait())], return_when="FIRST_COMPLETED")
        await asyncio.wait([written], timeout=_TIME_FOR_READER)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(asyncio.create_task(work))

    def _note(self, text: str) -> None:
        if self._plan.verbose:
            self._output.say(f"charmlike: {text}")

    # Monitoring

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
        self._monitor_timer = self._loop.call_later(MONITOR_DELAY, lambda: self._spawn(self._start_monitor()))

    async def _start_monitor(self) -> None:
        if self._outcome or self._all_gone.is_set():
            return
        try:
            await self._watch.start()
        except Exception as error:  # the job is worth more than its picture
            self._output.say(f"charmlike: this job cannot be viewed, because its monitor failed: {error!r}")

    def _scheduler_pid(self, pe: int) -> int | None:
        process = self._processes[pe]
        return process.member_pid if process.scheduling else None

    # Messages

    def _listen(self, inbox: wire.Inbox, handle: Callable[..., None], on_close: Callable[[], None]) -> None:
        def on_readable() -> None:
            _deliver(inbox, handle)
            if inbox.closed:
                self._loop.remove_reader(inbox.connection.fileno())
                on_close()

        self._loop.add_reader(inbox.connection.fileno(), on_readable)

    def _accept(self, listener: socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionError):
            connection, _ = listener.accept()
            pid = linux.trusted_peer(connection)
            if pid is None:
                connection.close()
                return
            inbox = wire.Inbox(connection)
            self._listen(inbox, lambda *message: self._on_newcomer(inbox, pid, *message), connection.close)

    def _on_newcomer(self, inbox: wire.Inbox, pid: int, kind: str, pe: int, *details: Any) -> None:
        process = self._processes[pe]
        if kind == "crash":
            self._abort(Outcome(FAILED, *details))
            self._on_member(process, "left")
        elif not process.joined:
            self._admit(process, inbox, pid)
            return
        inbox.closed = True

    def _admit(self, process: Process, inbox: wire.Inbox, pid: int) -> None:
        process.member_pid, process.inbox = pid, inbox
        self._anyone_joined = True
        self._postpone_monitor()
        self._listen(inbox, lambda *message: self._on_member(process, *message), on_close=lambda: None)
        self._note(f"PE {process.pe} has started as process {pid}")
        with suppress(ConnectionError):  # the keeper will say why
            socket.send_fds(inbox.connection, [self._welcome], [self._transport, self._pages[process.pe], self._stack])
        if self._outcome:
            self._see_out(process)
        self._check_absentee()

    def _on_member(self, process: Process, kind: str, *details: Any) -> None:
        if kind == "outcome":
            self._decide(Outcome(*details))
        elif kind == "snapshot":
            process.snapshot.set_result(details[0])
        elif kind == "left":
            process.left = True
            process.then(TIME_TO_FINALIZE, lambda: self._give_up_on(process))

    def _on_caller(self, kind: str, number: int, inspect: bool) -> None:
        self._spawn(self._pass_signal_on(number, inspect))

    async def _pass_signal_on(self, number: int, inspect: bool) -> None:
        if inspect and (lines := await picture(self._processes, self._watch)):
            self._output.say("\n".join(lines))
        while not all(process.joined for process in self._processes) and not self._all_gone.is_set():
            if number == signal.SIGTERM:
                return self._on_signal(signal.SIGTERM)
            await asyncio.sleep(0.05)  # a PE takes requests once it has joined
        for process in self._processes:
            process.ask("signal", number)

    def _on_keeper(self, kind: str, pe: int, detail: Any) -> None:
        process = self._processes[pe]
        if kind == "born":
            process.pid = detail
            if self._outcome:
                self._see_out(process)
        elif kind == "unborn":
            self._abort(Outcome(FAILED, f"charmlike: cannot start PE {pe}: {detail}; see `ulimit -u` and free memory"))
        elif kind == "ended":
            self._on_ended(process, detail)

    def _on_ended(self, process: Process, returncode: int) -> None:
        if process.inbox:  # its last words may still be in the socket
            _deliver(process.inbox, lambda *message: self._on_member(process, *message))
        process.returncode = returncode
        news = f"PE {process.pe} (process {process.member_pid or process.pid}) {describe_end(returncode)}"
        self._note(news)
        if process.killed:
            return
        if returncode < 0:
            hint = "; if nobody did that, the system ran out of memory" if returncode == -signal.SIGKILL else ""
            self._abort(Outcome(status_after(-returncode), f"charmlike: {news}{hint}"))
        elif process.left or process.stopped:
            return
        elif not process.joined:
            self._absentee = self._absentee or process
            self._check_absentee()
        else:
            self._abort(Outcome(returncode or FAILED, f"charmlike: {news} in the middle of the job"))

    def _on_keeper_gone(self) -> None:
        if any(process.pid and process.returncode is None for process in self._processes):
            self._decide(Outcome(FAILED, "charmlike: the parent process of the PEs was killed"))
        self._all_gone.set()

    def _check_absentee(self) -> None:
        if self._absentee and self._anyone_joined:
            status = self._absentee.returncode
            news = f"PE {self._absentee.pe} ended with status {status} without calling charm.start"
            self._abort(Outcome(status or FAILED, f"charmlike: {news}, which every PE must call"))

    def _check_started(self) -> None:
        late = [str(process.pe) for process in self._processes if not process.joined]
        if late and not self._outcome:
            news = f"PE {', '.join(late)} did not call charm.start within {self._plan.timeout:g} s (++timeout)"
            self._abort(Outcome(OUT_OF_TIME, f"charmlike: {news}"))

    # Ending

    def _decide(self, outcome: Outcome) -> None:
        """Adopt an outcome. The PEs tell each other to stop, and get time to do so."""
        if self._inspecting or not outcome.outranks(self._outcome):
            return
        first, self._outcome = self._outcome is None, outcome
        if outcome.report and self._prints_report:
            self._output.say(outcome.report)
        if first:
            for process in self._processes:
                self._see_out(process)

    def _abort(self, outcome: Outcome) -> None:
        """Adopt an outcome that the PEs know nothing of, and stop them now."""
        self._decide(outcome)
        if not self._stopping_all and not self._inspecting:
            self._stopping_all = True
            for process in self._processes:
                self._see_out(process)

    def _see_out(self, process: Process) -> None:
        assert self._outcome
        status = self._outcome.status
        if process.left:
            return
        if self._stopping_all:
            process.stop(status, TIME_TO_UNWIND_AFTER_CRASH)
        elif process.joined or status:
            process.then(TIME_TO_RETURN, lambda: process.stop(status))
        else:  # a short job can be over while this PE is still importing
            process.then(TIME_TO_FINALIZE, lambda: process.stop(status))

    def _give_up_on(self, process: Process) -> None:
        if self._output.stalled:
            process.then(TIME_TO_FINALIZE, lambda: self._give_up_on(process))
            return
        news = f"PE {process.pe} was killed, as it had not exited {TIME_TO_FINALIZE:g} s after the end of the job"
        self._decide(Outcome(FAILED, f"charmlike: {news}"))
        process.kill()

    def _on_output_error(self, error: OSError) -> None:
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
            for process in self._processes:
                process.kill()
        elif number == signal.SIGINT:
            self._interrupt(status_after(number), "interrupted")
        else:
            self._abort(Outcome(status_after(number), f"charmlike: ended by {number.name}"))
        self._told_to_end.set()

    def _interrupt(self, status: int, reason: str) -> None:
        if not self._outcome and not self._inspecting and not self._all_gone.is_set():
            self._inspecting = True  # whatever else happens from now on is a consequence
            self._spawn(self._inspect(status, reason))

    async def _inspect(self, status: int, reason: str) -> None:
        report = f"charmlike: {reason}"
        try:
            report = "\n".join([report, *await picture(self._processes, self._watch)])
        finally:
            self._inspecting = False
            self._abort(Outcome(status, report))


def _deliver(inbox: wire.Inbox, handle: Callable[..., None]) -> None:
    inbox.read()
    while message := inbox.pop():
        handle(*message)
