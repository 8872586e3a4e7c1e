"""The cut: every PE holds its tasks back until all messages have landed, and routes change in that still picture.

Requests that come close together share a cut. If a busy PE does not join in time the others go on, and the cut is
tried again when that PE has answered, with more patience.
"""

import threading
import time
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from charmlike.runtime.control.waves import ROOT, Answers, Stillness, Waves
from charmlike.runtime.scheduler.services import Services

FIRST_PATIENCE = 0.05

Question = tuple[Any, ...]  # a method that was given to Waves.answer_with, and its arguments
Result = TypeVar("Result")
Script = Generator[Question, Answers, Result]
Request = tuple[Any, ...]  # a word for what is wanted, and its details


class Cut:
    """`act(requests)` is what the root does in the still picture: it yields questions, and is sent the answers."""

    def __init__(self, services: Services, waves: Waves, act: Callable[[list[Request]], Script[None]]) -> None:
        self.services = services
        self.waves = waves
        self.act = act
        self.scheduler = services.scheduler
        self.waiting: dict[int, Callable[[], None] | None] = {}
        self.tickets = 0
        self.paused = False
        self.over = threading.Event()
        self.thread = threading.get_ident()
        # On the root:
        self.requests: list[tuple[int, int, Request]] = []
        self.script: Script[None] | None = None
        self.attempt = 0
        self.joined = False
        self.dropped = False
        services.listen(self.add, self.pause, self.resume)
        waves.answer_with(self.has_paused, self.counts)

    def request(self, request: Request, then: Callable[[], None] | None = None) -> None:
        """`then` is called on this PE at the end of the cut that serves the request."""
        self.tickets += 1
        self.services.tell([ROOT], self.add, self.services.pe, self.tickets, request, quiet=True, urgent=True)
        self.waiting[self.tickets] = then

    def is_pending(self) -> bool:
        return self.paused or bool(self.waiting)

    def add(self, pe: int, ticket: int, request: Request) -> None:
        self.requests.append((pe, ticket, request))
        if self.script is None:
            self.script = self.conduct()
            self.step(None)

    def step(self, answers: Any) -> None:
        assert self.script is not None
        try:
            self.waves.ask(self.step, *self.script.send(answers))
        except StopIteration:
            self.script = None

    def conduct(self) -> Script[None]:
        everyone = range(self.services.pes)
        patience = FIRST_PATIENCE
        while self.requests:
            self.attempt += 1
            self.joined = self.dropped = False
            self.services.tell(everyone[1:], self.pause, self.attempt, quiet=True, urgent=True)
            self.pause(self.attempt)
            self.services.later(patience, lambda attempt=self.attempt: self.give_up(attempt))  # type: ignore[misc]
            while not all((yield (self.has_paused, self.attempt))) and not self.dropped:
                pass
            if self.dropped:
                patience *= 2
                continue
            self.joined = True
            yield from self.land()
            served, self.requests = self.requests, []
            yield from self.act([request for _, _, request in served])
            tickets = [(pe, ticket) for pe, ticket, _ in served]
            self.services.tell(everyone[1:], self.resume, tickets, quiet=True)
            self.resume(tickets)
            patience = FIRST_PATIENCE

    def land(self) -> Script[None]:
        """Wait until no message is on its way."""
        stillness = Stillness()
        while not stillness.observe((yield (self.counts,))):
            pass

    def give_up(self, attempt: int) -> None:
        if attempt == self.attempt and not self.joined:
            self.dropped = True
            self.services.tell(range(1, self.services.pes), self.resume, [], quiet=True)
            self.resume([])

    def pause(self, attempt: int) -> None:
        self.attempt = attempt
        self.paused = True
        self.scheduler.pause()
        self.over.clear()
        self.scheduler.post.gate = self.hold_thread
        while self.scheduler.post.turn_holder not in (0, self.thread):  # a thread is in the middle of a reduction
            time.sleep(0)

    def has_paused(self, attempt: int) -> bool:
        return self.paused and self.attempt == attempt

    def counts(self) -> tuple[int, int]:
        return self.scheduler.post.sent, self.scheduler.mailbox.handled

    def resume(self, tickets: list[tuple[int, int]]) -> None:
        self.paused = False
        self.scheduler.post.gate = None
        self.over.set()
        for pe, ticket in tickets:
            if pe == self.services.pe and (then := self.waiting.pop(ticket)):
                then()
        self.scheduler.resume()

    def hold_thread(self) -> None:
        while self.paused and threading.get_ident() not in (self.thread, self.scheduler.post.turn_holder):
            self.over.wait()
