"""The agent of one host among several. It passes up to the head what a lone agent would decide or show itself."""

import asyncio
import os
import re
import signal
import sys
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

from charmlike.launch import linux
from charmlike.launch.agent.agent import Agent
from charmlike.launch.agent.loop import write_all
from charmlike.launch.agent.output import Output, RelayedSink
from charmlike.launch.cluster import network
from charmlike.launch.cluster.link import Spoke
from charmlike.launch.cluster.orders import Orders, Post
from charmlike.launch.outcome import FAILED, Outcome, status_after
from charmlike.launch.pe.streams import Streams
from charmlike.launch.wire import Place

_CLOCK_READINGS = 8


class _Orphaned(Exception):
    """The head is gone or out of reach."""


class HostAgent(Agent):
    def __init__(self, orders: Orders, post: Post, cores: int, streams: Streams) -> None:
        self._orders = orders
        self._post = post
        self._sinks: list[RelayedSink] = []
        super().__init__(orders.plan(len(post.pes)), post.pes, cores, streams, prints_report=False)
        self._where = f" on host {post.name}"
        self._keys = (orders.keys[0].encode(), orders.keys[1].encode())
        # ssh says which addresses it came from and to, which serves when the head could not resolve this host's name.
        ends = re.fullmatch(r"([\d.]+) \d+ ([\d.]+) \d+", os.environ.get("SSH_CONNECTION", ""))
        client, server = ends.groups() if ends else (None, None)
        self._address = next(filter(network.is_own, filter(None, (post.address, server))), "") or network.own_address()
        self._head = post.head or client or orders.likely_address
        self._endpoint = orders.endpoint.replace(network.ANY, self._head)
        self._words: defaultdict[str, asyncio.Queue[tuple[Any, ...]]] = defaultdict(asyncio.Queue)
        self._orphaned = False
        self._stdin: int | None = None
        self._link = Spoke(self._endpoint, post.host, self._keys, self._on_head, self._on_silence).link

    def follow_head(self, lifeline: int, stdin: int) -> None:
        """`lifeline` closes when the head has gone. `stdin` leads to PE 0, if that is here."""

        def on_close() -> None:
            self._loop.remove_reader(lifeline)
            self._on_head_gone()

        self._stdin = stdin
        self._loop.add_reader(lifeline, on_close)

    def _make_output(self, streams: Streams) -> Output:
        def relayed(target: int, on_room: Any, on_error: Any) -> RelayedSink:
            self._sinks.append(RelayedSink(partial(self._send, "output", len(self._sinks)), on_room))
            return self._sinks[-1]

        # The output of ranks that mpiexec started is mpiexec's to forward; only this agent's own notes pass here.
        return Output(streams, self._on_output_error, relayed)

    def _send(self, *message: object) -> None:
        self._link.send(*message)

    def _pass_output_up(self) -> None:
        self._output.catch_up()
        for sink in self._sinks:
            sink.flush()

    async def _word(self, kind: str) -> tuple[Any, ...]:
        """The head's next message of this kind."""
        details = () if self._orphaned else await self._words[kind].get()
        if self._orphaned:
            raise _Orphaned
        return details

    async def _begin(self) -> None:
        with suppress(_Orphaned):
            offset = await self._clock_offset()
            if self._endpoint.startswith("tcp:"):
                self._reserved = network.reserve_port(self._address)
                overlay = "tcp://{}:{}".format(*self._reserved.getsockname())
            else:
                overlay = ""  # the job's only host has no children
            self._send("hello", overlay, self._cores)
            place, overlays, origin, cores, watched, request = await self._word("go")
            hosts, names, transport = place
            self._settle(Place(self._orders.job_id, hosts, names, transport, self._address, self._keys), cores)
            overlays = (overlays[0].replace(network.ANY, self._head), *overlays[1:])
            self._watch.tree = (1 + self._post.host, overlays, *self._keys, origin, offset)
            if request is not None:
                self._call = [linux.anonymous_file("call"), linux.anonymous_file("result")]
                with open(self._call[0], "wb", closefd=False) as file:
                    file.write(request)
            if watched:
                await self._start_monitor()
            if self._stdin is not None and 0 in self._processes:
                self._feeder = asyncio.create_task(self._feed(self._stdin))

    async def _clock_offset(self) -> int:
        """This host's clock less the head's, by the quickest of a few round trips, which is the least lopsided."""
        readings = []
        for _ in range(_CLOCK_READINGS):
            sent = time.monotonic_ns()
            self._send("clock")
            (theirs,) = await self._word("clock")
            back = time.monotonic_ns()
            readings.append((back - sent, (sent + back) // 2 - theirs))
        return int(min(readings)[1])

    async def _feed(self, stdin: int) -> None:
        with suppress(_Orphaned, BrokenPipeError):
            while True:
                self._send("input")
                (data,) = await self._word("input")
                if not data:
                    break
                await write_all(stdin, data)
        os.close(stdin)

    async def _end(self) -> None:
        with suppress(_Orphaned):
            self._pass_output_up()
            self._send("idle")
            await self._word("close")  # all together, so that no host's last frames find their parent gone
            await self._stop_watching()
            reply = b""
            if self._call:
                with open(self._call[1], "rb") as file:
                    reply = file.read()
            self._pass_output_up()
            self._send("done", self._scripts_status(), reply)
            await self._word("bye")
            self._send("bye")

    def _on_head(self, kind: str, *details: Any) -> None:
        match kind:
            case "end":
                self._inspecting = False
                self._outcome = self._outcome or Outcome(details[0])
                self._stopping_all |= details[1]
                super()._see_all_out()
            case "kill":
                self._kill_all()
            case "signal":
                self._spawn(self._signal_all(*details))
            case "inspect":
                self._inspecting |= details[0]
                self._spawn(self._answer_inspection())
            case "watch":
                self._spawn(self._start_monitor())
            case "joined":
                super()._on_first_join()
            case "exchanged":
                self._share(details[0])
            case "room":
                self._sinks[details[0]].acknowledge(details[1])
            case "dismissed":  # the job never started
                self._on_head_gone()
            case _:
                self._words[kind].put_nowait(details)

    async def _answer_inspection(self) -> None:
        [part] = await self._look()
        self._pass_output_up()
        self._send("picture", *part)

    def _on_silence(self) -> None:
        if not self._orphaned:
            with suppress(OSError):
                print(f"host {self._post.name} cannot reach the launcher at {self._endpoint}", file=sys.stderr)
        self._on_head_gone()

    def _on_head_gone(self) -> None:
        self._orphaned = True
        self._link.close()
        for waiting in self._words.values():
            waiting.put_nowait(())
        for sink in self._sinks:
            sink.abandon()
        self._inspecting = False
        self._abort(Outcome(FAILED, ""))

    # What the head decides for all

    def _report(self, outcome: Outcome) -> None:
        self._pass_output_up()
        self._send("outcome", *outcome)

    def _see_all_out(self) -> None:
        if self._stopping_all:
            self._send("abort")
        super()._see_all_out()

    def _interrupt(self, status: int, reason: str) -> None:
        self._send("interrupt", status, reason)

    def _on_signal(self, number: signal.Signals) -> None:
        if number == signal.SIGINT:
            self.interrupt()
        else:
            news = f"charmlike: the agent{self._where} was ended by {number.name}"
            self._abort(Outcome(status_after(number), news, died=not self._stopping_all))

    def _postpone_monitor(self) -> None:
        pass

    def _on_first_join(self) -> None:
        self._send("joined")
        super()._on_first_join()

    def _on_offers(self, offers: dict[int, bytes]) -> None:
        self._send("offers", offers)

    def _on_checkpoint(self, folder: str) -> None:
        self._send("checkpointed", folder)
