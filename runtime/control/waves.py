"""Asking every PE a question, down a tree and back."""

from collections.abc import Callable
from typing import Any

from charmlike.runtime.scheduler.services import Services

FANOUT = 8
ROOT = 0

Answers = list[Any]  # by PE


class Wave:
    def __init__(self, question: str, args: tuple[Any, ...], missing: int) -> None:
        self.question = question
        self.args = args
        self.missing = missing
        self.answers: dict[int, Any] = {}


class Waves:
    """A PE answers when it has nothing else to do. Waves are quiet, so they do not disturb what they count."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.scheduler = services.scheduler
        self.children = range(FANOUT * services.pe + 1, min(FANOUT * (services.pe + 1) + 1, services.pes))
        self.questions: dict[str, Callable[..., Any]] = {}
        self.open: dict[int, Wave] = {}
        self.unanswered: list[int] = []
        self.callbacks: dict[int, Callable[[Answers], None]] = {}
        self.serial = 0
        services.listen(self.descend, self.ascend)
        self.answer_with(self.counts)

    def answer_with(self, *methods: Callable[..., Any]) -> None:
        self.questions |= {method.__qualname__: method for method in methods}

    def ask(self, then: Callable[[Answers], None], method: Callable[..., Any], *args: Any) -> None:
        """On the root: call the method on every PE, and pass on what they return."""
        self.serial += 1
        self.callbacks[self.serial] = then
        self.descend(self.serial, method.__qualname__, args)

    def counts(self) -> tuple[int, int]:
        """Work begun and work taken up. A timer that fires is both."""
        fired = self.scheduler.timers.fired
        return self.scheduler.post.sent + fired, self.scheduler.mailbox.handled + fired

    def descend(self, number: int, question: str, args: tuple[Any, ...]) -> None:
        self.services.tell(self.children, self.descend, number, question, args, quiet=True)
        self.open[number] = Wave(question, args, len(self.children) + 1)
        self.unanswered.append(number)
        self.scheduler.on_idle = self.answer

    def answer(self) -> None:
        number = self.unanswered.pop(0)
        if self.unanswered:
            self.scheduler.on_idle = self.answer
        wave = self.open[number]
        self.ascend(number, {self.services.pe: self.questions[wave.question](*wave.args)})

    def ascend(self, number: int, answers: dict[int, Any]) -> None:
        wave = self.open[number]
        wave.answers |= answers
        wave.missing -= 1
        if wave.missing:
            return
        del self.open[number]
        if self.services.pe == ROOT:
            self.callbacks.pop(number)([wave.answers[pe] for pe in range(self.services.pes)])
        else:
            self.services.tell([(self.services.pe - 1) // FANOUT], self.ascend, number, wave.answers, quiet=True)


class Stillness:
    """Tells from successive waves of counts that nothing ran, and nothing was on its way, between the last two."""

    def __init__(self) -> None:
        self.last: tuple[int, int] | None = None

    def observe(self, counts: Answers) -> bool:
        begun, taken = sum(count[0] for count in counts), sum(count[1] for count in counts)
        still = begun == taken and self.last == (begun, taken)
        self.last = begun, taken
        return still

    @property
    def balanced(self) -> bool:
        """Whether the next wave may well confirm it."""
        return self.last is not None and self.last[0] == self.last[1]
