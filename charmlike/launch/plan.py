"""From the launcher's command line to a plan for the job."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from charmlike.launch.options import RUNTIME_OPTIONS, UsageError, nearest, split_runtime_options

HELP = """\
usage: charmlike run [OPTIONS] (SCRIPT | -m MODULE | EXECUTABLE) [ARGUMENTS]

  +pN, +p N, ++p N   run on N PEs (default 1); also -n N, before the script
  ++view             print the URL of a live view of the job (also ++server)
  ++server-port N    the same, on this port
  ++record FILE      save the job's profile, for `charmlike view FILE` and `charmlike report FILE`
  ++timelimit S      end the job after S seconds, and say what it was doing
  ++timeout S        end the job unless every PE has called charm.start within S seconds
  ++interactive      a Python prompt on PE 0
  ++verbose          tell when each PE starts and ends
  ++quiet            undo ++verbose
  ++local            run on this machine
  ++help             show this
  ++                 pass all that follows to the program as it is

Options that begin with + may stand anywhere. The runtime reads these from sys.argv:
  """ + " ".join(RUNTIME_OPTIONS)


class Plan:
    """What to run, and how."""

    pes = 1
    view = False
    port: int | None = None
    record: str | None = None
    timelimit: float | None = None
    timeout: float | None = None
    interactive = False
    verbose = False
    help = False

    def __init__(self) -> None:
        self.command: list[str] = []  # a script, an executable or "-m" and a module; then the arguments


def _number(kind: type[int] | type[float], wanted: str, most: float = 1e9) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            if 0 < kind(text) <= most:
                return kind(text)
        except ValueError:
            pass
        raise UsageError(f"needs {wanted}, not {text!r}")

    return convert


MOST_PES = 4096
_PES = _number(int, f"a number of PEs from 1 to {MOST_PES}", MOST_PES)
_SECONDS = _number(float, "a positive number of seconds")

VALUED: dict[str, tuple[str, Callable[[str], Any]]] = {
    "+p": ("pes", _PES),
    "++p": ("pes", _PES),
    "++server-port": ("port", _number(int, "a port from 1 to 65535", 65535)),
    "++record": ("record", str),
    "++timelimit": ("timelimit", _SECONDS),
    "++timeout": ("timeout", _SECONDS),
}
SWITCHES: dict[str, dict[str, bool]] = {
    "++view": {"view": True},
    "++server": {"view": True},
    "++interactive": {"interactive": True},
    "++verbose": {"verbose": True},
    "++quiet": {"verbose": False},
    "++local": {},
    "++help": {"help": True},
}
_ONE_HOST = "jobs run on this machine only"
_AFFINITY = "choose the job's cores with `taskset -c LIST charmlike run ...`"
REFUSED = {
    **dict.fromkeys(("++nodelist", "++nodegroup", "++hosts", "++remote-shell", "++mpiexec"), _ONE_HOST),
    **dict.fromkeys(("+setcpuaffinity", "+pemap", "+commap"), _AFFINITY),
    "++ppn": "every PE is a process of its own; give their number with +p",
    "++debug": "put a debugger's command before the script, as in `charmlike run gdb -batch -ex run --args python ...`",
    "++server-auth": "the viewer listens on loopback only, and its URL always has a token",
}
_BEFORE_SCRIPT = {"-n": "+p", "-h": "++help", "--help": "++help"}


def parse(arguments: list[str]) -> Plan:
    plan = Plan()
    early: list[str] = []  # runtime options that stood before the script
    words = iter(arguments)
    for word in words:
        if word == "++":
            plan.command += words
        elif word in RUNTIME_OPTIONS:
            (plan.command or early).extend([word, _value(word, words)] if RUNTIME_OPTIONS[word] else [word])
        elif word == "-m" and not plan.command:
            plan.command += [word, _value(word, words)]
        elif not _take_option(plan, word, words):
            _refuse_if_misspelt(word, before_script=not plan.command)
            plan.command.append(word)
    if not plan.command and plan.interactive:
        plan.command = ["-m", "charmlike.interactive"]
    if not plan.command and not plan.help:
        raise UsageError("no script to run; try `charmlike run +p4 app.py`, or `charmlike run ++help`")
    # Before the later ones, since a repeated option's order counts; but a wrapper's own arguments must come first.
    at = next((i for i, word in enumerate(plan.command) if word in RUNTIME_OPTIONS), len(plan.command))
    plan.command[at:at] = early
    split_runtime_options(plan.command)
    plan.view |= plan.port is not None
    return plan


def _take_option(plan: Plan, word: str, words: Iterator[str]) -> bool:
    """Apply `word` if it is an option of the launcher's."""
    joined = re.fullmatch(r"(\+\+?p|-n)(-?\d.*)", word) or re.fullmatch(r"(\+\+?[\w-]+)=(.*)", word, re.DOTALL)
    typed, value = joined.groups() if joined else (word, None)
    # After the script, -n and -h are the program's own.
    name = typed if plan.command else _BEFORE_SCRIPT.get(typed, typed)
    if name in REFUSED:
        raise UsageError(f"{name} is not supported: {REFUSED[name]}")
    if name in SWITCHES and value is None:
        vars(plan).update(SWITCHES[name])
        return True
    if name not in VALUED:
        return False
    field, convert = VALUED[name]
    text = _value(typed, words) if value is None else value
    try:
        setattr(plan, field, convert(text))
    except UsageError as error:
        raise UsageError(f"{typed} {error}") from None
    return True


def _value(option: str, words: Iterator[str]) -> str:
    value = next(words, None)
    if value is None or value.startswith("++"):
        raise UsageError(f"{option} needs a value")
    return value


def _refuse_if_misspelt(word: str, *, before_script: bool) -> None:
    """After the script a word such as +5 or +x is the program's, unless it is very like an option."""
    ours = word.startswith("++") or (before_script and word.startswith(("+", "-")))
    if not ours and not word.startswith("+"):
        return
    if count := re.fullmatch(r"[+-]+(?:p|n|np|pes)=?(\d*)", word, re.IGNORECASE):
        guess: str | None = f"+p{count[1]}"
    else:
        guess = nearest(word.partition("=")[0], [*VALUED, *SWITCHES, *RUNTIME_OPTIONS, *REFUSED], 0.6 if ours else 0.8)
    if guess:
        escape = "" if before_script else " (If it is meant for the program, put a lone ++ before it.)"
        raise UsageError(f"unknown option {word}; did you mean {guess}?{escape}")
    if ours:
        raise UsageError(f"unknown option {word}; `charmlike run ++help` lists the options")
