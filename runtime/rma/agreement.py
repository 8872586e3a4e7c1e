"""How the PEs of a new window tell each other what they have done, or why they could not.

Reductions will not do: while a member waits, its other methods may contribute to the next one.
"""

import pickle
from collections.abc import Callable
from typing import Any

from charmlike.runtime.errors import CharmlikeError, WindowError
from charmlike.runtime.scheduler.services import Services
from charmlike.runtime.sync.futures import Future


class Agreements:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.heard: dict[int, dict[int, bytes]] = {}  # on a window's first PE: by its id, each PE's outcome
        self.awaited: dict[int, Future[list[bytes]]] = {}
        services.listen(self.hear, self.conclude)

    def share(self, id: int, pes: list[int], work: Callable[[], Any]) -> list[Any]:
        """Called in a coroutine on each of those PEs. Returns all their results, or raises the first error."""
        try:
            outcome = work()
        except CharmlikeError as error:
            outcome = error
        except OSError as error:
            outcome = WindowError(f"PE {self.services.pe} cannot join the window: {error}")
        future = self.awaited[id] = Future()
        self.services.tell(pes[:1], self.hear, id, len(pes), self.services.pe, pickle.dumps(outcome))
        outcomes = list(map(pickle.loads, future.get()))
        for outcome in outcomes:
            if isinstance(outcome, CharmlikeError):
                raise outcome
        return outcomes

    def hear(self, id: int, count: int, pe: int, outcome: bytes) -> None:
        heard = self.heard.setdefault(id, {})
        heard[pe] = outcome
        if len(heard) == count:
            del self.heard[id]
            self.services.tell(list(heard), self.conclude, id, [heard[pe] for pe in sorted(heard)])

    def conclude(self, id: int, outcomes: list[bytes]) -> None:
        self.awaited.pop(id).send(outcomes)
