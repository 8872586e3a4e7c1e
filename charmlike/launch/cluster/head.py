"""The head of a job on several hosts: it starts their agents, decides the outcome, and shows the output.

It has no PEs of its own, and is the root of the monitor's tree.
"""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from charmlike.launch.agent import inspection
from charmlike.launch.agent.output import Output
from charmlike.launch.agent.overseer import Overseer
from charmlike.launch.agent.watch import Watch
from charmlike.launch.cluster import network, orders
from charmlike.launch.cluster.link import Hub
from charmlike.launch.cluster.orders import Orders, Post
from charmlike.launch.cluster.starter import Command, Starter
from charmlike.launch.cluster.stdin import Input
from charmlike.launch.outcome import FAILED, OUT_OF_TIME, Outcome, status_after
from charmlike.launch.pe.streams import Streams
from charmlike.launch.plan import Plan
from charmlike.launch.timing import LONGEST_SILENCE, TIME_TO_FINALIZE

_STAGES = ("hello", "picture", "idle", "done", "bye")
_TIME_TO_START = 60.0
_TIME_TO_ABORT = 5.0  # Open MPI's mpiexec crashes on a signal that comes while it is aborting
_TIME_FOR_PICTURE = 5.0
# When a PE dies, others may report their lost connection to it before its own agent reports the cause.
_TIME_FOR_CAUSE = 0.3
_MOST_SUSPECTS = 4
_ANY_OF_THESE = "charmlike: MPI kills the other ranks once one has died; the cause may also be one of these:"


class Head(Overseer):
    """One try of a job."""

    def __init__(
        self,
        plan: Plan,
        posts: list[Post],
        transport: str,
        *,
        prints_report: bool,
        stdin: Input | None = None,
        request: bytes | None = None,
    ) -> None:
        super().__init__(plan, prints_report=prints_report)
        self.lost: set[str] = set()  # hosts that failed to start, or died
        self.started = False
        self.checkpoint: str | None = None
        self.reply = b""
        self._posts = posts
        self._transport = transport
        self._stdin = stdin
        self._request = request
        self._origin = time.monotonic_ns()
        self._output = Output(Streams(()), self._on_output_error, on_room=self._acknowledge)
        self._hosts = tuple(tuple(post.pes) for post in posts)
        self._watch = Watch(plan.command, self._hosts, 1, {}, -1, lambda pe: None)
        self._awaited = set(range(len(posts)))
        self._said: dict[str, dict[int, tuple[Any, ...]]] = {kind: {} for kind in _STAGES}
        self._news = asyncio.Event()
        self._offers: dict[int, bytes] = {}
        self._unacknowledged: dict[tuple[int, int], int] = {}
        self._unreported: str | None = None
        self._suspects = 1  # hosts whose dead PE has been named, once there is one
        self._starters: list[Starter] = []
        self._anyone_joined = False
        self._hub = Hub(self._endpoints(), self._on_host, self._on_silence)
        keys = [key.decode() for key in self._hub.keys]
        merged = os.path.sameopenfile(1, 2)
        address = "" if all(post.head for post in posts) else network.own_address()
        job = (str(os.getpid()), self._hub.endpoint, address, keys, plan.command, plan.verbose, plan.timeout, merged)
        self.orders = Orders(*job, orders.versions())

    @property
    def may_retry(self) -> bool:
        return not self._cut_short

    def _endpoints(self) -> str:
        """Choose where the monitor's root will listen, and return where the hub is to."""
        heads = {post.head for post in self._posts}
        if len(self._posts) == 1 and heads == {self._posts[0].address} == {"127.0.0.1"}:  # so, no network port
            name = f"ipc://@charmlike/head/{os.getpid()}/{os.urandom(8).hex()}"
            self._overlay = f"{name}/monitor"
            return name
        address = (heads.pop() if len(heads) == 1 else None) or network.ANY
        self._reserved = network.reserve_port(address)
        self._overlay = "tcp://{}:{}".format(*self._reserved.getsockname())
        return f"tcp://{address}:*"

    async def run(self, commands: list[Command], time_used: float = 0) -> Outcome:
        """`commands` start the hosts, unless something else is doing that."""
        self._handle_signals()
        self._limit_time(time_used)
        # A rank's agent starts only in charm.start, and what comes before that may take any time.
        if limit := self._plan.timeout or (_TIME_TO_START if self._transport != "mpi" else None):
            self._loop.call_later(limit, self._check_started, limit)
        for command in commands:
            self._starters.append(Starter(command, self._on_refusal, self._on_starter_ended, self._output.say))
            await asyncio.sleep(0)

        await self._until(lambda: self._all_said("hello") or self._outcome is not None)
        if not self._outcome:
            await self._go()
        if self.started:
            await self._until(partial(self._all_said, "idle"))
            self._all_gone.set()
            self._hub.send_all("close")
            await self._until(partial(self._all_said, "done"))
        self._all_gone.set()
        await self._stop_watching()
        status = next(filter(None, (status for _, (status, _) in sorted(self._said["done"].items()))), 0)
        self._remark_if_never_started(self._anyone_joined, status)
        self._flush_report()
        await self._finish_output()
        self._hub.send_all("bye" if self.started else "dismissed")
        await asyncio.gather(*(starter.end(self._patience_with(starter)) for starter in self._starters))
        if not self._starters:  # a link that closes may take its last message with it
            with suppress(TimeoutError):
                await asyncio.wait_for(self._until(partial(self._all_said, "bye")), LONGEST_SILENCE)
        self._hub.close()
        self._flush_report()
        await self._finish_output()
        self.reply = b"".join(reply for _, reply in self._said["done"].values())
        return self._outcome or Outcome(status)

    def _patience_with(self, starter: Starter) -> float:
        if not self.started or starter.hosts & self.lost:
            return 0
        return _TIME_TO_ABORT if self._transport == "mpi" and self._stopping_all else TIME_TO_FINALIZE

    async def _go(self) -> None:
        hellos = [self._said["hello"][post.host] for post in self._posts]
        overlays = (self._overlay, *(overlay for overlay, _ in hellos))
        cores = hellos[0][1]
        self._watch = Watch(self._plan.command, self._hosts, cores, {}, -1, lambda pe: None)
        self._watch.tree = (0, overlays, *self._hub.keys, self._origin)
        if watched := self._watched_from_the_start:
            await self._start_watching()
        else:
            self._postpone_monitor()
        if not self._outcome:
            self.started = True
            transport = self._transport if len(self._posts) > 1 else "shm"
            place = (self._hosts, tuple(post.name for post in self._posts), transport)
            self._hub.send_all("go", place, overlays, self._origin, cores, watched, self._request)
            self._announce_news()

    async def _start_monitor(self) -> None:
        self._hub.send_all("watch")
        await super()._start_monitor()

    def _all_said(self, kind: str) -> bool:
        return len(self._said[kind]) >= len(self._awaited) and self._said[kind].keys() >= self._awaited

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._news.wait()

    def _announce_news(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    # Messages

    def _on_host(self, host: int, kind: str, *details: Any) -> None:
        link = self._hub.links[host]
        match kind:
            case "output":
                destination, data = details
                self._output.relay(host, destination, data)
                self._unacknowledged[host, destination] = self._unacknowledged.get((host, destination), 0) + len(data)
                self._acknowledge()
            case "clock":
                link.send("clock", time.monotonic_ns())
            case "input" if self._stdin:
                self._stdin.read(partial(link.send, "input"))
            case "joined" if not self._anyone_joined:
                self._anyone_joined = True
                self._hub.send_all("joined")
            case "offers":
                self._offers |= details[0]
                if len(self._offers) == sum(map(len, self._hosts)):
                    self._hub.send_all("exchanged", [self._offers[pe] for pe in range(len(self._offers))])
                    self._offers = {}
            case "outcome" if not (self._cut_short and self._outcome):
                self._on_outcome(Outcome(*details))
            case "abort" if self._outcome:
                self._abort(self._outcome)
            case "interrupt":
                self._interrupt(*details)
            case "checkpointed":
                self.checkpoint = details[0]
            case _ if kind in self._said:
                self._said[kind][host] = details
                self._announce_news()

    def _acknowledge(self) -> None:
        for host, destination in list(self._unacknowledged):
            if self._output.accepts(host, destination):
                self._hub.links[host].send("room", destination, self._unacknowledged.pop((host, destination)))

    # Faults

    def _on_silence(self, host: int) -> None:
        self._lose(host, f"nothing has come from it for {LONGEST_SILENCE:g} s; it is down, or its link is cut")

    def _on_refusal(self, name: str, reason: str) -> None:
        self._lose(next(post.host for post in self._posts if post.name == name), reason)

    def _on_starter_ended(self, starter: Starter, reason: str) -> None:
        if self._all_gone.is_set() and self._all_said("done"):
            return
        if self._transport != "mpi" and len(starter.hosts) == 1:
            self._on_refusal(min(starter.hosts), reason)
        elif self._transport == "mpi" and not starter.returncode and not self._hub.links:
            self._remark_if_never_started(anyone_joined=False, status=0)
            self._abort(Outcome(0))
        elif not self.started:  # later, the hosts' own reports or their silence say more
            self._abort(Outcome(FAILED, f"charmlike: the job did not start: {reason}"))

    def _check_started(self, limit: float) -> None:
        if late := [post.name for post in self._posts if post.host not in self._said["hello"]]:
            self.lost.update(late)
            news = f"host {', '.join(late)} did not start within {limit:g} s (++timeout)"
            self._abort(Outcome(OUT_OF_TIME, f"charmlike: {news}"))

    def _lose(self, host: int, reason: str) -> None:
        if host not in self._awaited or host in self._said["done"]:
            return
        name = self._posts[host].name
        self._awaited.remove(host)
        if host in self._hub.links:
            self._hub.links[host].close()
        if self.started or not self._outcome:
            self.lost.add(name)
        # Once its PEs have all ended, only the tail of its profile is missing. But PE 0's host has the reply.
        needed = host not in self._said["idle"] or (host == 0 and self._request is not None)
        if needed and not (self._cut_short and self._outcome):
            news = f"host {name} is lost" if self.started else f"cannot start on host {name}"
            self._abort(Outcome(FAILED, f"charmlike: {news}: {reason}", died=self.started))
        self._announce_news()

    # Ending

    def _on_outcome(self, outcome: Outcome) -> None:
        is_death = outcome.died or outcome.status > status_after(0)  # its host may have been told to end by then
        if not (self._transport == "mpi" and is_death and outcome.report and self._outcome and self._outcome.died):
            self._decide(outcome)
        elif self._suspects < _MOST_SUSPECTS:  # one host's news can overtake another's
            self._suspects += 1
            lines = [self._unreported, _ANY_OF_THESE if self._suspects == 2 else None, outcome.report]
            self._report(outcome._replace(report="\n".join(filter(None, lines))))

    def _report(self, outcome: Outcome) -> None:
        self._unreported = outcome.report if self._prints_report else None
        self._loop.call_later(_TIME_FOR_CAUSE, self._flush_report)

    def _flush_report(self) -> None:
        if self._unreported:
            self._output.say(self._unreported)
        self._unreported = None

    def _see_all_out(self) -> None:
        assert self._outcome
        if self.started:
            self._hub.send_all("end", self._outcome.status, self._stopping_all)
        self._announce_news()

    def _kill_all(self) -> None:
        self._hub.send_all("kill")

    async def _signal_all(self, number: int) -> None:
        await self._until(lambda: self.started or self._outcome is not None or number == signal.SIGTERM)
        self._cut_short |= number == signal.SIGTERM
        if self.started:
            self._hub.send_all("signal", number)
        else:
            self._abort(Outcome(status_after(number), "charmlike: ended by SIGTERM"))

    async def _look(self) -> list[inspection.Part]:
        if not self.started:
            late = [post.name for post in self._posts if post.host not in self._said["hello"]]
            return [inspection.Part([], [f"  host {', '.join(late)} had not started"] if late else [], [])]
        self._said["picture"] = {}
        self._hub.send_all("inspect", self._inspecting)
        await self._start_monitor()  # a host needs its own for a PE that does not answer, and so a root
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(partial(self._all_said, "picture")), _TIME_FOR_PICTURE)
        parts = self._said["picture"]
        return [
            inspection.Part(*parts.get(post.host, ([], [f"  host {post.name} does not answer"], [])))
            for post in self._posts
        ]
