"""A job as a function call."""

import io
import os
import pickle
import shlex
from collections.abc import Callable, Iterable
from typing import IO, Any, TypeVar, cast

from charmlike.charm import charm
from charmlike.launch import linux, plan
from charmlike.launch.call import shipping
from charmlike.launch.call.child_launcher import run_launcher
from charmlike.launch.options import RUNTIME_OPTIONS, UsageError, nearest
from charmlike.launch.outcome import Outcome
from charmlike.launch.pe import copies
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.reductions.reducers import custom_reducers

T = TypeVar("T")

_FLAGS = {
    flag.lstrip("+").replace("-", "_"): flag
    for flag in (*plan.VALUED, *plan.SWITCHES, *plan.REFUSED, *RUNTIME_OPTIONS)
    if flag not in ("+p", "++p", "++help", "++interactive")
}
_LISTS = ("++hosts", "++bind", "++remote-shell")


def run(main: Callable[..., T], /, *args: Any, pes: int | None = None, **options: Any) -> T:
    """Start a fresh job of `pes` PEs with `main(*args)` as its entry, and return that call's value.

    By default there is one PE, or in a Slurm allocation one for each task.

    An exception anywhere in the job is raised here, with the remote traceback as a note. `options` are the launcher's
    and the runtime's without their plus signs, such as `view=True`, `record="run.profile"` or `timelimit=60`.
    """
    if not callable(main):
        raise TypeError(f"charmlike.run needs a function to call, not {type(main).__name__}")
    flags = [*([] if pes is None else ["+p", str(pes)]), *_as_flags(options)]
    with _scratch("call") as request, _scratch("result") as reply:
        descriptors = (request.fileno(), reply.fileno())
        name = getattr(main, "__qualname__", type(main).__name__)
        arguments = ["-m", "charmlike.launch.call.pe_main", name, *flags]
        wanted = plan.parse(arguments)
        if wanted.help:
            raise UsageError(f"choose one of these balancers:\n{wanted.help}")
        if not wanted.local and copies.this():
            raise UsageError(copies.refusal("a program that calls charmlike.run", "local=True"))
        copies.stand_alone()
        try:
            definitions = shipping.send(request, (main, args, custom_reducers(), vars(charm.options)))
        except (pickle.PicklingError, TypeError) as error:
            error.add_note(f"charmlike.run sends {name}, its arguments and the globals that it uses to other processes")
            raise
        request.flush()
        outcome = run_launcher(arguments, descriptors)
        if outcome.status or outcome.report:
            raise _failure(outcome, definitions)
        # There is no reply if the job was ended before `main` returned.
        return cast(T, shipping.receive_back(reply, definitions) if os.fstat(reply.fileno()).st_size else None)


def _scratch(purpose: str) -> IO[bytes]:
    return open(linux.anonymous_file(purpose), "w+b")


def _as_flags(options: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        if name not in _FLAGS:
            guess = nearest(name, ["pes", *_FLAGS])
            advice = f"did you mean {guess}?" if guess else "give the function its own arguments by position"
            raise TypeError(f"charmlike.run has no option {name}; {advice}")
        flag = _FLAGS[name]
        if value is None or value is False:
            continue
        if flag in plan.SWITCHES or RUNTIME_OPTIONS.get(flag) is False:
            flags += [flag] if value else []
        elif value is True:
            raise TypeError(f"{name} needs a value, not True")
        elif flag in _LISTS and not isinstance(value, str) and isinstance(value, Iterable):
            words = [str(each) for each in value]
            flags += [flag, shlex.join(words) if flag == "++remote-shell" else ",".join(words)]
        else:
            for each in value if isinstance(value, list | tuple) else [value]:
                flags += [flag, str(each)]
    return flags


def _failure(outcome: Outcome, definitions: shipping.Definitions) -> BaseException:
    report = outcome.report or f"the job exited with status {outcome.status}"
    if outcome.error is None:
        return CharmlikeError(report)
    try:
        error: BaseException = shipping.receive_back(io.BytesIO(outcome.error), definitions)
    except Exception:  # the report tells all that the exception would have
        return CharmlikeError(report)
    error.__notes__ = [*(note for note in getattr(error, "__notes__", ()) if note not in report), report]
    return error
