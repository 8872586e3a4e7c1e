"""Noticing that the job has nothing to do: to call the program back, to end it, or to report a deadlock."""

import sys
import threading
from collections.abc import Callable
from time import monotonic

from charmlike.runtime.chares.proxy import RemoteMethod
from charmlike.runtime.control.cut import Cut
from charmlike.runtime.control.waves import ROOT, Answers, Stillness, Waves
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.scheduler.services import Services
from charmlike.runtime.sync.futures import Future

FIRST_LOOK = 0.02  # seconds between waves when nobody has asked for quiescence; it doubles up to the next
RAREST_LOOK = 0.4
KEENEST_RETRY, SLOWEST_RETRY = 50e-6, 2e-3  # the same when somebody has
QUICK_LOOKS = 3  # with no pause between them, just after a request
PATIENCE_WITH_THREADS = 10


class Quiescence:
    """`on_rest(threads)` is called on the root when nothing more can happen unless one of those threads acts."""

    def __init__(self, services: Services, waves: Waves, cut: Cut, on_rest: Callable[[list[str]], None]) -> None:
        self.services = services
        self.waves = waves
        self.cut = cut
        self.on_rest = on_rest
        self.callbacks: list[Callable[[], object]] = []
        self.stillness = Stillness()
        self.could_wake = True
        self.counting = False
        self.turn = 0
        self.quick_looks = 0
        self.delay = FIRST_LOOK
        self.still_since: float | None = None
        services.listen(self.add)
        waves.answer_with(self.sample)
        if services.pe == ROOT:
            self.look_after(FIRST_LOOK)

    def request(self, callback: Callable[[], object]) -> None:
        if not isinstance(callback, Future | RemoteMethod):
            raise CharmlikeError(f"a quiescence callback must be a future or a proxy's method, not {callback!r:.80}")
        self.services.tell([ROOT], self.add, callback)

    def add(self, callback: Callable[[], object]) -> None:
        self.callbacks.append(callback)
        self.delay = KEENEST_RETRY
        self.quick_looks = QUICK_LOOKS
        self.look(self.turn)

    def forget_counts(self) -> None:
        self.stillness = Stillness()

    def look_after(self, seconds: float) -> None:
        self.turn += 1
        turn = self.turn
        self.services.later(seconds, lambda: self.look(turn))

    def look(self, turn: int) -> None:
        if turn == self.turn and not self.counting:
            self.counting = True
            self.waves.ask(self.consider, self.sample)

    def sample(self) -> tuple[int, int, int, list[str], bool]:
        scheduler = self.services.scheduler
        threads = []
        if len(sys._current_frames()) > 1:
            threads = [f"{thread.name} on PE {self.services.pe}" for thread in threading.enumerate()[1:]] or ["?"]
        return *self.waves.counts(), scheduler.timers.pending, threads, bool(scheduler.pauses) or self.cut.is_pending()

    def consider(self, samples: Answers) -> None:
        self.counting = False
        was_balanced = self.stillness.balanced
        _, _, timer_counts, thread_names, paused = zip(*samples, strict=True)
        if any(paused):  # tasks are held back, so the counts prove nothing
            self.forget_counts()
            still = False
        else:
            still = self.stillness.observe(samples)
        timers = any(timer_counts)
        threads = [name for names in thread_names for name in names]
        could_wake, self.could_wake = self.could_wake, bool(timers or threads)
        self.still_since = (self.still_since or monotonic()) if still and not timers else None

        if still and self.callbacks:
            callbacks, self.callbacks = self.callbacks, []
            for callback in callbacks:
                callback()
            self.delay = FIRST_LOOK
        elif still and not could_wake and not self.could_wake:
            self.on_rest([])
        elif self.still_since is not None and threads and monotonic() - self.still_since > PATIENCE_WITH_THREADS:
            self.still_since = float("inf")
            self.on_rest(threads)
        elif (self.callbacks and self.quick_looks > 0) or (
            self.stillness.balanced and not was_balanced and (self.callbacks or not self.could_wake)
        ):
            self.quick_looks -= 1
            self.look(self.turn)
            return
        self.look_after(self.delay)
        self.delay = min(2 * self.delay, SLOWEST_RETRY if self.callbacks else RAREST_LOOK + self.services.pes / 100)
