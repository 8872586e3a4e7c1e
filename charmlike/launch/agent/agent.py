"""A host's agent: it admits the PEs, decides the job's outcome, and sees every PE to its end."""

import asyncio
import marshal
import os
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from charmlike.launch import linux, wire
from charmlike.launch.agent import inspection
from charmlike.launch.agent.output import Output
from charmlike.launch.agent.overseer import Overseer
from charmlike.launch.agent.process import Process
from charmlike.launch.agent.watch import Watch
from charmlike.launch.outcome import FAILED, OUT_OF_TIME, Outcome, describe_end, status_after
from charmlike.launch.pe.streams import Streams
from charmlike.launch.plan import Plan
from charmlike.launch.timing import TIME_TO_FINALIZE, TIME_TO_RETURN, TIME_TO_UNWIND_AFTER_CRASH
from charmlike.launch.wire import Place


class Agent(Overseer):
    """As it stands, the agent of a job on one host. See also HostAgent."""

    def __init__(self, plan: Plan, pes: Sequence[int], cores: int, streams: Streams, *, prints_report: bool) -> None:
        super().__init__(plan, prints_report=prints_report)
        self._cores = cores
        self._where = ""
        self._output = self._make_output(streams)
        self._processes = {pe: Process(pe) for pe in pes}
        self._transport = linux.anonymous_file("transport")
        self._windows = linux.anonymous_file("windows")
        self._serving_windows = False
        self._stack = linux.anonymous_file("stack")
        self._pages = {pe: linux.anonymous_file("profile") for pe in pes}
        self._call: list[int] = []  # the request and the reply of `charmlike.run`, where PEs cannot inherit them
        self._offers: dict[int, bytes] = {}
        self._parting: list[socket.socket] = []
        self._anyone_joined = False
        self._absentee: Process | None = None  # the first to end without having joined
        self._settle(Place(str(os.getpid()), (tuple(pes),), (socket.gethostname(),)), cores)

    def _make_output(self, streams: Streams) -> Output:
        return Output(streams, self._on_output_error)

    def _settle(self, place: Place, first_hosts_cores: int) -> None:
        self._place = place
        self._welcome = wire.encode("welcome", *place, self._cores, linux.usable_memory())
        self._watch = Watch(
            self._plan.command, place.hosts, first_hosts_cores, self._pages, self._stack, self._scheduler_pid
        )
        self._watch.job_id = place.job_id

    def follow_keeper(self, keeper: socket.socket) -> None:
        self._listen(wire.Inbox(keeper), self._on_keeper, on_close=self._on_keeper_gone)

    def follow_guests(self, pids: dict[int, int], pidfds: dict[int, int]) -> None:
        """For PEs that are not our descendants. One that ends in good order says so first."""

        def on_exit(pe: int) -> None:
            self._loop.remove_reader(pidfds[pe])
            self._on_guest_ended(self._processes[pe], linux.returncode_of(pids[pe], pidfds[pe]))

        for pe, pid in pids.items():
            self._processes[pe].pid = pid
            if pe in pidfds:
                self._loop.add_reader(pidfds[pe], on_exit, pe)
            else:
                self._loop.call_soon(self._on_guest_ended, self._processes[pe], None)

    def release_guests(self) -> bool:
        """Let them exit, and return whether the job was cut short."""
        for connection in self._parting:
            connection.close()
        return self._stopping_all or any(process.killed for process in self._processes.values())

    async def run(self, listener: socket.socket) -> Outcome:
        self._handle_signals()
        self._limit_time()
        if self._plan.timeout:
            self._loop.call_later(self._plan.timeout, self._check_started)
        await self._begin()
        listener.setblocking(False)
        self._loop.add_reader(listener, self._accept, listener)
        await self._all_gone.wait()
        await self._end()
        return self._outcome or Outcome(self._scripts_status())

    async def _begin(self) -> None:
        if self._watched_from_the_start:
            await self._start_watching()
        self._postpone_monitor()

    async def _end(self) -> None:
        await self._stop_watching()
        self._remark_if_never_started(self._anyone_joined, self._scripts_status())
        await self._finish_output()

    def _scripts_status(self) -> int:
        return next((process.returncode for process in self._processes.values() if process.returncode), 0)

    def _scheduler_pid(self, pe: int) -> int | None:
        process = self._processes[pe]
        return process.member_pid if process.scheduling else None

    # Messages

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
        elif kind == "call":
            with suppress(ConnectionError):
                socket.send_fds(inbox.connection, [b"."], self._call)
        elif kind == "part":
            self._parting.append(inbox.connection)
            self._on_guest_ended(process, 0)
            return
        elif not process.joined:
            self._admit(process, inbox, pid)
            return
        inbox.closed = True

    def _admit(self, process: Process, inbox: wire.Inbox, pid: int) -> None:
        process.member_pid, process.inbox = pid, inbox
        self._postpone_monitor()
        self._listen(inbox, lambda *message: self._on_member(process, *message), on_close=lambda: None)
        self._note(f"PE {process.pe} has started as process {pid}{self._where}")
        files = [self._transport, self._pages[process.pe], self._stack, self._windows]
        with suppress(ConnectionError):  # the keeper will say why
            socket.send_fds(inbox.connection, [self._welcome], files)
        if self._outcome:
            self._see_out(process)
        if not self._anyone_joined:
            self._on_first_join()

    def _on_member(self, process: Process, kind: str, *details: Any) -> None:
        if kind == "outcome":
            self._decide(Outcome(*details))
        elif kind == "offer":
            self._offers[process.pe] = details[0]
            if len(self._offers) == len(self._processes):
                offers, self._offers = self._offers, {}
                self._on_offers(offers)
        elif kind == "windows" and not self._serving_windows:
            self._serve_windows()
        elif kind == "checkpointed":
            self._on_checkpoint(details[0])
        elif kind == "snapshot" and not process.snapshot.done():
            process.snapshot.set_result(details[0])
        elif kind == "left":
            process.left = True
            process.then(TIME_TO_FINALIZE, lambda: self._give_up_on(process))

    def _serve_windows(self) -> None:
        from charmlike.launch import rma_server

        def fail(error: Exception) -> None:
            outcome = Outcome(FAILED, f"charmlike: cannot serve windows on {self._place.address}: {error!r}")
            self._loop.call_soon_threadsafe(self._abort, outcome)

        self._serving_windows = True
        rma_server.start(self._windows, self._place.address, self._place.keys, fail)

    def _on_first_join(self) -> None:
        self._anyone_joined = True
        self._check_absentee()

    def _on_offers(self, offers: dict[int, bytes]) -> None:
        self._share([offers[pe] for pe in range(len(offers))])

    def _share(self, offers: list[bytes]) -> None:
        """Answer `Member.exchange`, in a file, so that no PE that is slow to read holds up the agent."""
        with open(linux.anonymous_file("exchange"), "wb") as file:
            marshal.dump(offers, file)
            file.flush()
            for process in self._processes.values():
                if process.inbox:
                    with suppress(OSError):
                        socket.send_fds(process.inbox.connection, [wire.encode("exchanged")], [file.fileno()])

    def _on_checkpoint(self, folder: str) -> None:
        """A job that may be retried has a head."""

    async def _look(self) -> list[inspection.Part]:
        return [await inspection.take(list(self._processes.values()), self._watch)]

    async def _signal_all(self, number: int) -> None:
        while not all(process.joined for process in self._processes.values()) and not self._all_gone.is_set():
            if number == signal.SIGTERM:
                return self._abort(Outcome(status_after(number), "charmlike: ended by SIGTERM"))
            await asyncio.sleep(0.05)  # a PE takes requests once it has joined
        for process in self._processes.values():
            process.pass_on(number)

    def _on_keeper(self, kind: str, pe: int, detail: Any) -> None:
        process = self._processes[pe]
        if kind == "born":
            process.pid = detail
            if self._outcome:
                self._see_out(process)
        elif kind == "unborn":
            news = f"cannot start PE {pe}{self._where}: {detail}; see `ulimit -u` and free memory"
            self._abort(Outcome(FAILED, f"charmlike: {news}"))
        elif kind == "ended":
            self._on_ended(process, detail)

    def _on_guest_ended(self, process: Process, returncode: int | None) -> None:
        if process.returncode is None:
            self._on_ended(process, returncode)
        if all(each.returncode is not None for each in self._processes.values()):
            self._all_gone.set()

    def _on_ended(self, process: Process, returncode: int | None) -> None:
        """`returncode` is None for a guest whose status could not be learnt."""
        if process.inbox:  # its last words may still be in the socket
            process.inbox.deliver(lambda *message: self._on_member(process, *message))
        process.returncode = returncode or 0
        how = "died" if returncode is None else describe_end(returncode)
        news = f"PE {process.pe} (process {process.member_pid or process.pid}{self._where}) {how}"
        self._note(news)
        died = not (process.left or process.stopped or self._cut_short)
        if process.killed:
            return
        if returncode is not None and returncode < 0:
            hint = "; if nobody did that, the system ran out of memory" if returncode == -signal.SIGKILL else ""
            self._abort(Outcome(status_after(-returncode), f"charmlike: {news}{hint}", died=died))
        elif process.left or process.stopped:
            return
        elif not process.joined and returncode is not None:
            self._absentee = self._absentee or process
            self._check_absentee()
        else:
            self._abort(Outcome(returncode or FAILED, f"charmlike: {news} in the middle of the job", died=died))

    def _on_keeper_gone(self) -> None:
        if any(process.pid and process.returncode is None for process in self._processes.values()):
            news = f"charmlike: the parent process of the PEs{self._where} was killed"
            self._abort(Outcome(FAILED, news, died=not self._cut_short))
        self._all_gone.set()

    def _check_absentee(self) -> None:
        if self._absentee and self._anyone_joined:
            status = self._absentee.returncode
            news = f"PE {self._absentee.pe}{self._where} ended with status {status}"
            self._abort(
                Outcome(status or FAILED, f"charmlike: {news} without calling charm.start, which every PE must call")
            )

    def _check_started(self) -> None:
        late = [str(process.pe) for process in self._processes.values() if not process.joined]
        if late and not self._outcome:
            news = f"PE {', '.join(late)}{self._where} did not call charm.start"
            self._abort(Outcome(OUT_OF_TIME, f"charmlike: {news} within {self._plan.timeout:g} s (++timeout)"))

    # Ending

    def _see_all_out(self) -> None:
        for process in self._processes.values():
            self._see_out(process)

    def _kill_all(self) -> None:
        for process in self._processes.values():
            process.kill()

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
