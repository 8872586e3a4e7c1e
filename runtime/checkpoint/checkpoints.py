"""Taking a checkpoint, in a cut."""

import os
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from charmlike.runtime.chares.collection import Directory
from charmlike.runtime.chares.proxy import RemoteMethod
from charmlike.runtime.checkpoint.futures import is_being_gathered, was_read
from charmlike.runtime.control.cut import Cut, Request, Script
from charmlike.runtime.control.ending import Ending
from charmlike.runtime.control.quiescence import Quiescence
from charmlike.runtime.control.waves import ROOT, Waves
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.scheduler.services import FunctionCall, Services
from charmlike.runtime.scheduler.tasks import Task
from charmlike.runtime.sync.futures import Future

Resume = Callable[[], object]


class Checkpoints:
    """The modules that do the writing are imported when first needed, to keep start-up short."""

    def __init__(
        self, services: Services, directory: Directory, waves: Waves, cut: Cut, quiescence: Quiescence, ending: Ending
    ) -> None:
        self.services = services
        self.scheduler = services.scheduler
        self.directory = directory
        self.cut = cut
        self.quiescence = quiescence
        self.ending = ending
        self.opening = ending.opening
        self.exempt: set[Task | None] = set()  # stacks that nobody expects to be saved: the entry's, and one exiting
        self.vetoes: list[Callable[[], list[str]]] = []  # each says what its part of the job could not save
        self.pending = 0
        self.when_done: Callable[[], None] | None = None
        self.failure: str | None = None
        self.orphans: list[tuple[Future[Any], str]] = []  # after a restart: what the entry would have read
        self.restarted_idle = False
        ending.unfinished = self.why_unfinished
        ending.before_exit = self.finish_pending
        services.listen(self.note_failure)
        waves.answer_with(self.obstacles, self.write)

    def take(self, folder: str, resume: Resume | None) -> None:
        """The entry waits here. Any other method first runs to its end, so that all its effects are saved."""
        if not (resume is None or callable(resume)):
            raise CharmlikeError(f"resume must be a proxy's method, a future or a function, not {resume!r:.80}")
        if not self.scheduler.is_own_thread:
            raise CharmlikeError("a thread of your own cannot take a checkpoint")
        in_entry = self.scheduler.running is not None and self.scheduler.running in self.exempt
        self.cut.request(
            ("checkpoint", os.path.abspath(folder), resume, self.services.pe), partial(self.done, in_entry)
        )
        self.pending += 1
        self.scheduler.pause()
        if in_entry:
            self.opening.release(start=False)
            self.finish_pending()
            if failure := self.take_failure():
                raise CharmlikeError(failure)

    def finish_pending(self) -> None:
        if self.pending and self.scheduler.is_own_thread:
            self.exempt.add(self.scheduler.running)
            self.scheduler.block("take a checkpoint", partial(setattr, self, "when_done"))

    def done(self, in_entry: bool) -> None:
        self.pending -= 1
        self.scheduler.resume()
        if not in_entry and (failure := self.take_failure()):
            self.ending.on_failure(failure, CharmlikeError(failure))
        if not self.pending and self.when_done is not None:
            when_done, self.when_done = self.when_done, None
            when_done()

    def note_failure(self, failure: str) -> None:
        self.failure = failure

    def take_failure(self) -> str | None:
        failure, self.failure = self.failure, None
        return failure

    def save(self, requests: list[Request], busy: set[int]) -> Script[None]:
        resumes = [resume for _, _, resume, _ in requests if resume is not None]
        for folder in dict.fromkeys(folder for _, folder, _, _ in requests):
            began = perf_counter()
            if problems := (yield from self.save_in(folder, resumes, busy)):
                listed = "; ".join(problems[:4]) + (f"; and {len(problems) - 4:,} more" if len(problems) > 4 else "")
                failure = f"The checkpoint in {folder} failed, and what was there is unchanged: {listed}"
                self.services.tell(sorted({pe for _, _, _, pe in requests}), self.note_failure, failure)
                yield from self.cut.land()
                return
            self.ending.supervisor.checkpointed(folder)
            self.scheduler.recorder.mark("checkpoint", folder=folder[-200:], seconds=round(perf_counter() - began, 6))
        self.call(resumes)

    def save_in(self, folder: str, resumes: list[Resume], busy: set[int]) -> Script[list[str]]:
        from pathlib import Path

        from charmlike.runtime.checkpoint import store

        if problems := [problem for found in (yield (self.obstacles,)) for problem in found]:
            return problems
        try:
            sub_folder = store.begin(Path(folder))
        except (CharmlikeError, OSError) as error:
            return [str(error)]
        answers = yield self.write, str(sub_folder), busy, resumes
        problems = list(dict.fromkeys(answer for answer in answers if isinstance(answer, str)))
        if not problems:
            try:
                chunks = [chunk for _, own in answers for chunk in own]
                store.commit(sub_folder, self.services.pes, max(serial for serial, _ in answers), chunks)
            except OSError as error:
                problems = [str(error)]
        (store.discard if problems else store.discard_others)(sub_folder)
        return problems

    def obstacles(self) -> list[str]:
        from charmlike.runtime.checkpoint.saving import obstacles

        found = obstacles(self.directory, self.exempt) + [text for veto in self.vetoes for text in veto()]
        return [f"{text} on PE {self.services.pe}" for text in found]

    def write(self, sub_folder: str, busy: set[int], resumes: list[Resume]) -> tuple[int, list[Any]] | str:
        from pathlib import Path

        from charmlike.runtime.checkpoint import saving, store

        job = None
        if self.services.pe == ROOT:
            job = {
                "resumes": self.unbegun_resumes() + resumes,
                "awaited": self.awaited_by_entry(resumes),
                "readonlies": self.opening.values(),
                "quiescence": self.quiescence.callbacks,
            }
        sys.stdout.flush()
        try:
            with self.services.activity("checkpoint"):
                chunks = store.write(Path(sub_folder), self.services.pe, saving.records(self.directory, busy, job))
        except (CharmlikeError, OSError) as error:
            return f"{error} (PE {self.services.pe})"
        return self.scheduler.post.serial, list(map(tuple, chunks))

    def call(self, resumes: list[Resume]) -> None:
        """A function stands in for the entry."""
        for resume in resumes:
            if isinstance(resume, Future | RemoteMethod):
                resume()
            else:
                self.exempt.add(self.services.spawn(resume, (), getattr(resume, "__name__", "resume"), coroutine=True))

    def unbegun_resumes(self) -> list[Resume]:
        tasks = [task for task in self.scheduler.frozen if task in self.exempt and task.stack is None]
        return [task.function for task in tasks if isinstance(task, FunctionCall)]

    def awaited_by_entry(self, resumes: list[Resume]) -> list[tuple[Future[Any], str]]:
        """After a restart nobody may be left to read these."""
        from charmlike.runtime.control.snapshot import frames_of

        found = [(resume, "the future given as resume") for resume in resumes if isinstance(resume, Future)]
        for task in self.scheduler.suspended.values():
            if task in self.exempt and isinstance(task.awaited, Future) and not is_being_gathered(task.awaited):
                file, line, _ = frames_of(task)[-1]
                place = f"{os.path.basename(file)}, line {line}"
                found.append((task.awaited, f"the future that {task.describe()} was waiting for ({place})"))
        return found + self.orphans

    def why_unfinished(self) -> str | None:
        if self.restarted_idle:
            return (
                "The restarted job had nothing to do, as its checkpoint has no resume and no calls to run. A restart "
                "skips the entry: give charm.checkpoint a method or function as resume, to carry the job on."
            )
        for future, description in self.orphans:
            if future.ready() and not was_read(future):
                return (
                    f"The job has nothing left to do, and nobody has read {description}. A restart skips the entry: "
                    "move what it does after the checkpoint into the method or function given as resume."
                )
        return None
