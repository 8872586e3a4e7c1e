"""From the launcher's command line to a plan for the job."""

import os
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
  ++retries N        if a PE dies, start again from the last checkpoint, up to N times
  ++hosts a,b[1-4]   run on these hosts; a:4 gives a four PEs at a time
  ++nodelist FILE    run on the hosts in FILE; ++nodegroup NAME chooses a group
  ++remote-shell CMD start each host with `CMD HOST COMMAND` in place of ssh
  ++transport NAME   between hosts: zmq, mpi, or auto (the default, which is zmq)
  ++bind 0-3,8       keep the job to these cores on each host
  ++interactive      a Python prompt on PE 0
  ++verbose          tell when each PE starts and ends
  ++quiet            undo ++verbose
  ++local            run on this machine, whatever node list or Slurm allocation there is
  ++help             show this
  ++                 pass all that follows to the program as it is

Options that begin with + may stand anywhere. The runtime reads these from sys.argv:
  """ + " ".join(RUNTIME_OPTIONS)


class Plan:
    """What to run, and how."""

    pes = 1
    pes_given = False
    retries = 0
    hosts: str | None = None
    nodelist: str | None = None
    nodegroup: str | None = None
    remote_shell: tuple[str, ...] = ()
    transport = "auto"
    bind: tuple[int, ...] = ()
    local = False
    slurm = False  # whether the job may use the Slurm allocation that it is in
    view = False
    port: int | None = None
    record: str | None = None
    timelimit: float | None = None
    timeout: float | None = None
    interactive = False
    verbose = False
    help = ""  # what to print in place of running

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
_MOST_CORES = 1 << 13


def _retries(text: str) -> int:
    if not text.isdecimal():
        raise UsageError(f"needs a number of retries, not {text!r}")
    return int(text)


def _transport(text: str) -> str:
    if text.lower() not in ("auto", "zmq", "mpi"):
        raise UsageError(f"needs auto, zmq or mpi, not {text!r}")
    return text.lower()


def _named(text: str) -> str:
    if not text.strip():
        raise UsageError("needs a value")
    return text


def command_words(text: str) -> tuple[str, ...]:
    import shlex

    try:
        return tuple(shlex.split(_named(text)))
    except ValueError:
        raise UsageError(f"needs a command, not {text!r}") from None


def core_list(text: str) -> tuple[int, ...]:
    cores: set[int] = set()
    for item in text.split(","):
        ends = re.fullmatch(r"(\d+)(?:-(\d+))?", item)
        if not ends or not int(ends[1]) <= int(ends[2] or ends[1]) < _MOST_CORES:
            raise UsageError(f"needs a list of cores such as 0-3,8, not {text!r}")
        cores.update(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return tuple(sorted(cores))


VALUED: dict[str, tuple[str, Callable[[str], Any]]] = {
    "+p": ("pes", _PES),
    "++p": ("pes", _PES),
    "++server-port": ("port", _number(int, "a port from 1 to 65535", 65535)),
    "++record": ("record", str),
    "++timelimit": ("timelimit", _SECONDS),
    "++timeout": ("timeout", _SECONDS),
    "++retries": ("retries", _retries),
    "++hosts": ("hosts", _named),
    "++nodelist": ("nodelist", _named),
    "++nodegroup": ("nodegroup", _named),
    "++remote-shell": ("remote_shell", command_words),
    "++transport": ("transport", _transport),
    "++bind": ("bind", core_list),
}
SWITCHES: dict[str, dict[str, object]] = {
    "++view": {"view": True},
    "++server": {"view": True},
    "++interactive": {"interactive": True},
    "++verbose": {"verbose": True},
    "++quiet": {"verbose": False},
    "++local": {"local": True},
    "++help": {"help": HELP},
}
_AFFINITY = "choose the job's cores with ++bind 0-3,8"
REFUSED = {
    "++mpiexec": "++transport mpi starts the job through mpiexec",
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
    if not plan.command and not plan.help and "help" not in early:
        raise UsageError("no script to run; try `charmlike run +p4 app.py`, or `charmlike run ++help`")
    # Before the later ones, since a repeated option's order counts; but a wrapper's own arguments must come first.
    plan.command = plan.command or ["-"]
    at = next((i for i, word in enumerate(plan.command) if word in RUNTIME_OPTIONS), len(plan.command))
    plan.command[at:at] = early
    _check_balancers(plan, split_runtime_options(plan.command)[1].get("+balancer", []))
    if plan.hosts and plan.nodelist:
        raise UsageError("give either ++hosts or ++nodelist, not both")
    plan.view |= plan.port is not None
    return plan


def _check_balancers(plan: Plan, wanted: list[str]) -> None:
    for name in wanted:
        from charmlike.lb import names

        if name.lower() == "help":
            plan.help = names.listing()
            continue
        try:
            names.check(name)
        except ValueError as error:
            raise UsageError(str(error)) from None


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
    plan.pes_given |= field == "pes"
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


def working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise UsageError("the working folder no longer exists; change to one that does") from None


def check_recording(path: str | None) -> None:
    if path is None:
        return
    if path.endswith(".py"):
        raise UsageError(f"++record {path} would overwrite a Python file; name the recording first, then the script")
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
    except OSError as error:
        raise UsageError(f"cannot record to {path}: {error.strerror}") from None
