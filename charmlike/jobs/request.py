"""What a user asks to have run: checked at once, and kept until the job starts."""

import math
import os
import resource
import sys
from collections.abc import Sequence
from typing import NamedTuple

from charmlike.jobs.model import QueueError
from charmlike.launch.options import UsageError
from charmlike.launch.pe.program import Program
from charmlike.launch.plan import check_recording, parse, working_folder

_GAUGE = "charmlike.jobs.gauge:Gauge"
_REFUSED = {
    "++interactive": "a queued job has no terminal",
    **dict.fromkeys(
        ("++hosts", "++nodelist", "++nodegroup", "++local", "++bind"), "the queue chooses the hosts and cores"
    ),
}


class Request(NamedTuple):
    cores: int
    limit: float
    command: list[str]
    arguments: list[str]  # for `charmlike run`, without the time limit
    recording: str | None  # if the user chose its place
    python: str
    folder: str
    environment: dict[str, str]
    umask: int
    soft_limits: Sequence[int] = ()  # of `ulimit`, by the resources' numbers

    @classmethod
    def of(cls, arguments: Sequence[str]) -> "Request":
        """`charmlike run ARGUMENTS`, in this process's folder and environment."""
        try:
            plan = parse(list(arguments))
            kept = _without_time_limit(arguments)
            if plan.help:
                raise UsageError(f"no job to queue\n{plan.help}")
            Program(plan.command)
            check_recording(plan.record)
            folder = working_folder()
        except UsageError as error:
            raise QueueError(error) from None
        os.umask(umask := os.umask(0o077))
        recording = plan.record and os.path.abspath(plan.record)
        limits = [resource.getrlimit(number)[0] for number in range(resource.RLIMIT_RTTIME + 1)]
        here = (sys.executable, folder, dict(os.environ), umask, limits)
        return cls(plan.pes, plan.timelimit or math.inf, plan.command, kept, recording, *here)

    def launcher(self, *options: str) -> list[str]:
        """The user's own options come last, and so count over these."""
        return [self.python, "-P", "-m", "charmlike", "run", *options, *self.arguments]

    def apply_limits(self) -> None:
        """Or the job would have those of whoever started the scheduler. Only root could raise a hard limit."""
        for number, soft in enumerate(self.soft_limits):
            hard = resource.getrlimit(number)[1]
            allowed = hard == resource.RLIM_INFINITY or 0 <= soft <= hard
            resource.setrlimit(number, (soft if allowed else hard, hard))

    def gauged_environment(self) -> dict[str, str]:
        sinks = self.environment.get("CHARMLIKE_SINKS", "").removesuffix(_GAUGE)  # a job may submit the next
        return self.environment | {"CHARMLIKE_SINKS": f"{sinks} {_GAUGE}".lstrip()}


def _without_time_limit(arguments: Sequence[str]) -> list[str]:
    """The launcher's own limit would leave no grace period."""
    kept = []
    words = iter(arguments)
    for word in words:
        name = word.partition("=")[0]
        if name in _REFUSED:
            raise UsageError(f"{name} cannot be used here: {_REFUSED[name]}")
        if word == "++":
            kept += [word, *words]
        elif word == "++timelimit":
            next(words)
        elif name != "++timelimit":
            kept.append(word)
    return kept
