"""What the head tells a host before that host can link to it. It travels as JSON, never on a command line."""

import json
import os
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

from charmlike.launch.options import UsageError
from charmlike.launch.outcome import MISUSED
from charmlike.launch.plan import Plan

# Begins the line of standard error on which a host says why it cannot start. boot.py writes it too.
_REFUSAL = "charmlike-refusal "


class Post(NamedTuple):
    """One host's part."""

    host: int
    name: str
    pes: list[int]
    address: str | None  # None if the host must find out
    head: str | None  # the head's address, likewise
    bind: list[int]


class Orders(NamedTuple):
    job_id: str
    endpoint: str  # the head's
    likely_address: str  # the head's, for a host that has no better idea
    keys: list[str]
    command: list[str]
    verbose: bool
    timeout: float | None
    merged: bool  # whether output and errors go to one place
    versions: dict[str, str]

    def plan(self, pes: int) -> Plan:
        plan = Plan()
        plan.command, plan.pes, plan.verbose, plan.timeout = self.command, pes, self.verbose, self.timeout
        return plan


def encode(orders: Orders, posts: list[Post]) -> str:
    return json.dumps({"orders": orders, "posts": posts}, separators=(",", ":"))


def decode(text: str) -> tuple[Orders, list[Post]]:
    fields = json.loads(text)
    return Orders(*fields["orders"]), [Post(*post) for post in fields["posts"]]


def receive(descriptor: int) -> str:
    """On a host: the text that boot.py was given, unless that came from another version."""
    with open(descriptor) as file:
        file.seek(0)
        text = file.read()
    # First, and by name: in another version the rest may mean something else.
    if reason := difference(versions(), json.loads(text)["versions"], "the launcher"):
        raise UsageError(reason)
    return text


def refuse(name: str, reason: str) -> int:
    """On a host: say why it cannot start, and return the status to exit with."""
    print(_REFUSAL + json.dumps([name, reason]), file=sys.stderr)
    return MISUSED


def refusal_in(line: str) -> list[str] | None:
    """The host's name and its reason, if this line of its output is a refusal."""
    _, found, rest = line.partition(_REFUSAL)
    return json.loads(rest) if found else None


def versions() -> dict[str, str]:
    """What must be the same on every host. Two checkouts can share a version number, so their sources count too."""
    package = Path(__file__).parents[2]
    checksum = 0
    for folder, _, names in sorted(os.walk(package, followlinks=True)):
        for name in sorted(name for name in names if name.endswith((".py", ".pyi"))):
            with open(os.path.join(folder, name), "rb") as file:
                checksum = zlib.crc32(file.read(), checksum)
    return {"Python": "{}.{}".format(*sys.version_info), "charmlike": f"with checksum {checksum:08x}"}


def difference(theirs: dict[str, str], ours: dict[str, str], other: str) -> str | None:
    for name, version in ours.items():
        if theirs.get(name) != version:
            return f"it has {name} {theirs.get(name)}, but {other} has {name} {version}"
    return None
