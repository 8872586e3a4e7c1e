"""Restarting from a checkpoint, in a cut that comes before any method has run."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from charmlike.runtime.checkpoint.checkpoints import Checkpoints, Resume
from charmlike.runtime.control.cut import Script
from charmlike.runtime.control.waves import ROOT, Waves
from charmlike.runtime.errors import CharmlikeError

if TYPE_CHECKING:
    from charmlike.runtime.checkpoint.restoring import Restorer


class Restart:
    """Every PE finishes a step before any begins the next. A step returns what went wrong, if anything did."""

    restorer: "Restorer"

    def __init__(self, checkpoints: Checkpoints, waves: Waves) -> None:
        self.checkpoints = checkpoints
        self.services = checkpoints.services
        self.resumes: list[Resume] = []
        waves.answer_with(self.restore, self.restore_reductions, self.finish, self.has_work)

    def load(self, folder: str) -> Script[None]:
        ending = self.checkpoints.ending
        for step in (self.restore, folder), (self.restore_reductions,), (self.finish,):
            if problems := list(filter(None, (yield step))):
                failure = f"Cannot restart from {folder}: {problems[0]}"
                ending.fail(failure, CharmlikeError(failure))
                return
        self.checkpoints.call(self.resumes)
        yield from self.checkpoints.cut.land()
        self.checkpoints.restarted_idle = not self.resumes and not any((yield (self.has_work,)))
        ending.supervisor.checkpointed(folder)

    def restore(self, folder: str) -> str | None:
        from pathlib import Path

        from charmlike.runtime.checkpoint.restoring import Restorer

        def read() -> None:
            self.restorer = Restorer(self.services, self.checkpoints.directory, Path(folder))
            job = self.restorer.restore()
            vars(self.checkpoints.opening.readonlies).update(job["readonlies"])
            if self.services.pe == ROOT:
                self.checkpoints.quiescence.callbacks += job["quiescence"]
                self.resumes, self.checkpoints.orphans = job["resumes"], job["awaited"]

        return self.attempt(read)

    def restore_reductions(self) -> str | None:
        return self.attempt(self.restorer.restore_reductions)

    def finish(self) -> str | None:
        finish = self.restorer.finish
        del self.restorer
        return self.attempt(finish)

    def has_work(self) -> bool:
        scheduler, checkpoints = self.services.scheduler, self.checkpoints
        at_sync = checkpoints.directory.barrier.arrived
        return bool(scheduler.frozen or scheduler.timers.pending or checkpoints.quiescence.callbacks or at_sync)

    def attempt(self, step: Callable[[], None]) -> str | None:
        try:
            with self.services.activity("restart"):
                step()
        except (CharmlikeError, OSError) as error:
            return str(error)
        except Exception as error:
            return f"unpickling raised {type(error).__name__}: {error}. Is this the program that wrote it?"
        return None
