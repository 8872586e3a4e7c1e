"""What waits on this PE, as plain data for `stuck.describe`."""

import sys
from collections import Counter
from types import FrameType
from typing import Any

from charmlike.runtime.balance.barrier import Barrier
from charmlike.runtime.chares.collection import Collection, Directory, Form
from charmlike.runtime.chares.element import Call
from charmlike.runtime.reductions.team import Team
from charmlike.runtime.scheduler.tasks import Activation
from charmlike.runtime.stuck import MOST_NAMES
from charmlike.runtime.tracebacks import user_frames


class Findings:
    """Things that wait, with those that wait alike counted together."""

    def __init__(self) -> None:
        self.groups: dict[tuple[Any, ...], dict[str, Any]] = {}

    def add(self, alike: object, who: str, what: str, frames: list[tuple[str, int, str]], count: int = 1) -> None:
        key = alike, *frames
        group = self.groups.setdefault(key, {"key": repr(key), "count": 0, "who": who, "what": what, "frames": frames})
        group["count"] += count


def snapshot(directory: Directory, frame: FrameType | None = None) -> dict[str, Any]:
    """`frame` is where the PE was interrupted, if it was."""
    scheduler = directory.scheduler
    findings = Findings()
    if scheduler.running is not None:
        findings.add("running", scheduler.running.describe(), "is running", user_frames(frame))
    for coroutine in scheduler.suspended.values():
        if coroutine.awaited is not None:
            awaited = coroutine.awaited if isinstance(coroutine.awaited, str) else repr(coroutine.awaited)
            findings.add(
                getattr(coroutine.awaited, "alike", "waits"),
                coroutine.describe(),
                f"waits for {awaited}",
                frames_of(coroutine),
            )
    for collection in directory.collections.values():
        for element in collection.elements.values():
            for call in element.holding.calls() if element.holding is not None else ():
                if call.method.name != "_constructed":  # whoever waits for the constructor is listed
                    add_held_call(findings, call)
            if element.unseated:
                what = "has contributed to a reduction that waits for ckDoneInserting"
                findings.add(("unseated", collection.id), repr(element), what, [])
        for slot, messages in collection.early.items():
            what = f"was never inserted, and {len(messages)} message(s) wait for it"
            findings.add(("early", collection.id), collection.name_of(slot), what, [])
        if collection.form != Form.SINGLES:
            directory.teams.of_collection(collection)
    teams = [*map(team_progress, directory.teams.table.values()), sync_progress(directory.barrier, findings)]
    return {"pe": scheduler.post.pe, "findings": list(findings.groups.values()), "teams": teams}


def frames_of(coroutine: Activation) -> list[tuple[str, int, str]]:
    # The last one to suspend has the scheduler, and so this function, running on top of it.
    return user_frames(coroutine.stack.gr_frame or sys._getframe())


def add_held_call(findings: Findings, call: Call) -> None:
    condition = call.method.condition
    what = f"is held by @when({condition.text!r})"
    if condition.attribute is not None and condition.position < len(call.args) and call.keywords is None:
        value = getattr(call.element.chare, condition.attribute, None)
        what += f", with self.{condition.attribute} = {value!r:.40}"
        what += f" and {condition.parameter} = {call.args[condition.position]!r:.40}"
    code = getattr(getattr(type(call.element.chare), call.method.name), "__code__", None)
    frames = [] if code is None else [(code.co_filename, code.co_firstlineno, "")]
    findings.add(("held", call.method.label), f"a call of {call.describe()}", what, frames)


def team_progress(team: Team) -> dict[str, Any]:
    """How many members have made each number of contributions, and the names of a few of the slowest."""
    counts = team.contributions()
    seats = ((collection, slot) for collection, slots in team.parts for slot in slots)
    members = Counter(count for count in counts if count is not None)
    fewest = min(members, default=0)
    slowest: list[str] = []
    for (collection, slot), count in zip(seats, counts, strict=True):
        if count == fewest and len(slowest) < MOST_NAMES:
            slowest.append(collection.name_of(slot))
    name = team.owner.name if isinstance(team.owner, Collection) else repr(team.owner)
    return {"id": team.id, "name": name, "members": dict(members), "slowest": slowest, "open": len(team.rounds)}


def sync_progress(barrier: Barrier, findings: Findings) -> dict[str, Any]:
    """The same for AtSync, with no name."""
    late = [element for element in barrier.members if not element.at_sync]
    for element in barrier.members:
        if element.at_sync and not element.counted:
            findings.add("unsealed", repr(element), "has called AtSync, which waits for ckDoneInserting", [])
    members = {count: number for count, number in enumerate((len(late), barrier.arrived)) if number}
    slowest = list(map(repr, late[:MOST_NAMES]))
    return {"id": 0, "name": None, "members": members, "slowest": slowest, "open": barrier.arrived}
