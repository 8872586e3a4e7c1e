from collections.abc import Iterable, Iterator
from typing import TypeVar

from charmlike.runtime.scheduler.scheduler import Scheduler

Source = TypeVar("Source")

def as_ready(scheduler: Scheduler, sources: Iterable[Source]) -> Iterator[Source]: ...
