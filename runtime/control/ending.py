"""The ways in which a job ends: an exit, an error, a deadlock, or having nothing left to do."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from charmlike.runtime.chares.collection import Directory
from charmlike.runtime.control.opening import Opening
from charmlike.runtime.control.waves import Answers, Waves
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.job import Supervisor
from charmlike.runtime.scheduler.services import Services
from charmlike.runtime.sync.futures import UNREAD
from charmlike.runtime.tracebacks import format_error


class Ending:
    def __init__(
        self, services: Services, directory: Directory, waves: Waves, opening: Opening, supervisor: Supervisor
    ) -> None:
        self.services = services
        self.scheduler = services.scheduler
        self.directory = directory
        self.waves = waves
        self.opening = opening
        self.supervisor = supervisor
        self.others = [pe for pe in range(services.pes) if pe != services.pe]
        self.pid = os.getpid()
        self.on_failure: Callable[[str, BaseException | None], None] = self.fail
        self.unfinished: Callable[[], str | None] = lambda: None  # why a job at rest has not done its work
        self.before_exit: Callable[[], None] = lambda: None
        self.scheduler.on_error = self.handle_error
        services.listen(self.stop)
        waves.answer_with(self.inspect)

    def exit(self, code: object) -> NoReturn:
        self.finish(code)
        raise SystemExit(code if isinstance(code, int) else int(code is not None))

    def finish(self, code: object) -> None:
        if self.scheduler.stopped or os.getpid() != self.pid:
            return
        if not (code is None or hasattr(code, "__index__")):
            print(code, file=sys.stderr)
            code = 1
        self.before_exit()
        self.opening.release()
        self.supervisor.exit(int(code or 0))  # type: ignore[call-overload]
        # In its turn, so that calls sent before the exit still run.
        self.services.tell(self.others, self.stop)
        self.stop()

    def fail(self, report: str, error: BaseException | None) -> None:
        self.supervisor.fail(report.rstrip(), None if error is None else pickle_error(error))
        self.stop()
        with suppress(CharmlikeError):  # the backlog is full, and the supervisor will stop them
            self.services.tell(self.others, self.stop, quiet=True, urgent=True)

    def stop(self) -> None:
        self.scheduler.stop()

    def handle_error(self, error: BaseException, where: str | None) -> None:
        if os.getpid() != self.pid:
            end_forked_child(error)
        elif isinstance(error, SystemExit):
            self.finish(error.code)
        elif not self.scheduler.stopped:
            self.report(error, where)

    def report(self, error: BaseException, where: str | None) -> None:
        place = f"on PE {self.services.pe}" if where is None else f"in {where} on PE {self.services.pe}"
        self.on_failure(f"Error {place}:\n{format_error(error)}", error)

    def report_unread(self) -> None:
        """For when no code that could read a future will run again."""
        unread = self.directory.futures.unread
        if unread:
            self.report(unread.pop(min(unread)), UNREAD)

    def rest(self, threads: list[str]) -> None:
        self.waves.ask(partial(self.conclude, threads), self.inspect, not threads)

    def inspect(self, final: bool) -> dict[str, Any]:
        from charmlike.runtime.control.snapshot import snapshot

        if final:
            self.report_unread()
        return snapshot(self.directory)

    def conclude(self, threads: list[str], snapshots: Answers) -> None:
        from charmlike.runtime.stuck import describe

        waiting = describe(snapshots)
        if threads:
            names = ", ".join(threads[:4]) + (", ..." if len(threads) > 4 else "")
            notice = f"Every PE is idle; the job goes on only because these threads could wake it: {names}\n{waiting}"
            print(notice.rstrip(), file=sys.stderr)
        elif self.scheduler.stopped:
            pass
        elif waiting:
            self.on_failure(f"Deadlock: every PE is idle and nothing can wake one, but\n{waiting}", None)
        elif reason := self.unfinished():
            self.on_failure(reason, None)
        else:
            self.finish(0)


def pickle_error(error: BaseException) -> bytes | None:
    import cloudpickle

    from charmlike.runtime.codec.exceptions import Whole

    try:
        return bytes(cloudpickle.dumps(Whole(error)))
    except Exception:
        return None


def end_forked_child(error: BaseException) -> NoReturn:
    """A child that a method forked must not go on as a second copy of the PE."""
    status = error.code if isinstance(error, SystemExit) else format_error(error)
    if not isinstance(status, int | None):
        print(status, file=sys.stderr)
    sys.stdout.flush()
    os._exit(status or 0 if isinstance(status, int | None) else 1)
