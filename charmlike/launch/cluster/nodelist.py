"""Lists of hosts: charmrun's node list, a plain list, an MPI hostfile, and ranges such as `a,b[1-4]`."""

import math
import re
import shlex
from dataclasses import dataclass, replace
from typing import Any

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from charmlike.launch.options import UsageError, nearest
from charmlike.launch.plan import MOST_PES, core_list

_QUALIFIERS = ("cpus", "login", "shell", "pathfix", "setup", "bind")
_NAME = re.compile(r"(?:(\w[\w.-]*)@)?(\w[\w.\[\],-]*)", re.ASCII)
# A qualifier needs no plus signs at the start of a line. But `login slots=4` is a host.
_BARE_QUALIFIER = re.compile(rf"(?i)({'|'.join(_QUALIFIERS)})\s+(?!#|\+\+|(slots|cpu|max.slots)\s*=)\S")
_BEFORE_COMMENT = re.compile(r"""(?:'[^']*'|"[^"]*"|[^#])*""")


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int = 1  # PEs that it takes each time that its turn comes
    login: str | None = None
    shell: tuple[str, ...] = ()
    pathfix: tuple[tuple[str, str], ...] = ()
    setup: str | None = None
    bind: tuple[int, ...] = ()

    @property
    def needs_remote_shell(self) -> bool:
        """Even if it is this machine."""
        return bool(self.shell or self.login)

    def path(self, ours: str) -> str:
        """What this host calls a path of the launcher's."""
        for old, new in self.pathfix:
            if (ours + "/").startswith(old.rstrip("/") + "/"):
                return new.rstrip("/") + ours[len(old.rstrip("/")) :] or "/"
        return ours


def expand(hosts: str, cpus: int = 1) -> list[Node]:
    """The hosts of `a,b[1-4]:2,me@c`, in the order given. A number after a colon is each one's ++cpus."""
    nodes = []
    for item in filter(None, map(str.strip, re.split(r",(?![^\[]*\])", hosts))):
        pattern, colon, count = item.partition(":")
        if not (parts := _NAME.fullmatch(pattern)):
            raise UsageError(f"{item!r} is not a host's name or IPv4 address")
        if _size(parts[2]) > MOST_PES:
            raise UsageError(f"{item!r} names more than {MOST_PES} hosts")
        try:
            names = NodeSet(parts[2], resolver=RESOLVER_NOGROUP)
        except NodeSetException as error:
            raise UsageError(f"cannot read the hosts {item!r}: {error}") from None
        nodes += [Node(name, _count(count) if colon else cpus, parts[1]) for name in names]
    if not nodes:
        raise UsageError(f"{hosts!r} names no host")
    return nodes


def _size(pattern: str) -> int:
    """At most how many hosts it names. NodeSet would list them all to tell."""
    return math.prod(
        sum(abs(int(last or first) - int(first)) + 1 for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges))
        for ranges in re.findall(r"\[(.*?)\]", pattern)
    )


def read(path: str, group: str | None = None, cpus: int = 1) -> list[Node]:
    """The hosts of one group of a node list: by default `main`, or the only one. `cpus` is for those that have none."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            groups = _groups(file.read().splitlines(), path, cpus)
    except OSError as error:
        raise UsageError(f"cannot read the node list {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"cannot read the node list {path}: it is not UTF-8 text") from None
    if not groups:
        raise UsageError(f"the node list {path} names no host")
    wanted = group or (next(iter(groups)) if len(groups) == 1 else "main")
    if wanted.lower() not in groups:
        advice = f"choose from {', '.join(groups)} with ++nodegroup, or for the queue with --nodegroup"
        raise UsageError(f"{path} has no hosts in a group {wanted}; {advice}")
    return groups[wanted.lower()]


def merged(nodes: list[Node]) -> list[Node]:
    """A host that is listed twice takes both shares, as in an MPI hostfile."""
    found: dict[str, Node] = {}
    for node in nodes:
        earlier = found.get(node.name.lower())
        if earlier and replace(node, name=earlier.name, cpus=earlier.cpus) != earlier:
            raise UsageError(f"host {node.name} is listed twice, with different qualifiers")
        found[node.name.lower()] = replace(earlier, cpus=earlier.cpus + node.cpus) if earlier else node
    return list(found.values())


def _groups(lines: list[str], path: str, cpus: int) -> dict[str, list[Node]]:
    groups: dict[str, list[Node]] = {}
    group = "main"
    common: dict[str, Any] = {"cpus": cpus}  # the qualifiers before any group
    current = common
    for number, line in enumerate(lines, 1):
        try:
            words, qualifiers = _split(line)
            keyword = words[0].lower() if words else None
            if keyword is None:
                current.update(_settings(qualifiers, current))
            elif keyword == "group":
                if len(words) != 2:
                    raise UsageError("a group needs one name")
                group, current = words[1].lower(), common | _settings(qualifiers, common)
            else:
                hosts = _hosts(words[1:] if keyword == "host" else words, current, _settings(qualifiers, current))
                groups.setdefault(group, []).extend(hosts)
        except UsageError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    return groups


def _split(line: str) -> tuple[list[str], list[tuple[str, str]]]:
    """A line's leading words, and its qualifiers with their values."""
    if control := re.search(r"[\x00-\x08\x0e-\x1f]", line):
        raise UsageError(f"it holds the control character {control[0]!r}")
    line = line.replace("\N{NO-BREAK SPACE}", " ").strip()
    line = f" ++{line}" if _BARE_QUALIFIER.match(line) else f" {line}"
    uncommented = _BEFORE_COMMENT.findall(line)[0]
    # A set-up command is the shell's to read, comment signs and plus signs included.
    setup = re.search(r"(?i)\s\+\+setup\s+", uncommented)
    start, *rest = re.split(r"\s\+\+", uncommented[: setup.start()] if setup else uncommented)
    qualifiers = [(name.lower(), value) for name, value, *_ in ([*part.split(None, 1), "", ""] for part in rest)]
    qualifiers += [("setup", line[setup.end() :])] if setup else []
    return re.sub(r"\s*([,=])\s*", r"\1", start).split(), qualifiers


def _hosts(words: list[str], inherited: dict[str, Any], own: dict[str, Any]) -> list[Node]:
    if not words:
        raise UsageError("a host needs a name")
    for word in words[1:]:
        name, _, value = word.lower().partition("=")
        if name in ("slots", "cpu"):
            own = {"cpus": _count(value)} | own
        elif name not in ("max_slots", "max-slots"):
            raise UsageError(f"cannot read {' '.join(words)!r}; write one host on a line, as in `host NAME ++cpus 4`")
    nodes = []
    for node in expand(words[0]):
        named: dict[str, Any] = {"cpus": node.cpus} if ":" in words[0] else {}
        named |= {"login": node.login} if node.login else {}
        nodes.append(Node(node.name, **(inherited | named | own)))
    return nodes


def _settings(qualifiers: list[tuple[str, str]], inherited: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, value in qualifiers:
        if name not in _QUALIFIERS:
            guess = nearest(name, _QUALIFIERS)
            raise UsageError(f"unknown qualifier ++{name}" + (f"; did you mean ++{guess}?" if guess else ""))
        try:
            words = [value] if name == "setup" and value else shlex.split(value)
        except ValueError as error:
            raise UsageError(f"++{name} {value}: {error}") from None
        match name, words:
            case "cpus", [count]:
                settings[name] = _count(count)
            case "bind", [cores]:
                try:
                    settings[name] = core_list(cores)
                except UsageError as error:
                    raise UsageError(f"++bind {error}") from None
            case "login", [word] if word.startswith("-"):
                raise UsageError(f"{word!r} is not a user's name")
            case "login" | "setup", [word]:
                settings[name] = word
            case "shell", [_, *_]:
                settings[name] = tuple(words)
            case "pathfix", [old, new]:
                settings[name] = ((old, new), *settings.get(name, inherited.get(name, ())))
            case _:
                raise UsageError(f"++{name} needs {'two paths' if name == 'pathfix' else 'one value'}")
    return settings


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise UsageError(f"a host's number of PEs must be 1 or more, not {text!r}")
    return int(text)
