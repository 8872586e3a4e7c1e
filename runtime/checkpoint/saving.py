"""What one PE writes."""

from collections.abc import Iterator
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from charmlike.runtime.balance import luggage
from charmlike.runtime.balance.packing import Packing
from charmlike.runtime.chares.collection import Collection, Directory, Form
from charmlike.runtime.chares.element import Call, Element
from charmlike.runtime.checkpoint.futures import lent_futures, state_of
from charmlike.runtime.checkpoint.references import CheckpointPickler
from charmlike.runtime.checkpoint.store import Topic
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.reductions.reducers import custom_reducers
from charmlike.runtime.reductions.team import Team
from charmlike.runtime.scheduler.services import FunctionCall
from charmlike.runtime.scheduler.tasks import Task

Record = tuple[Topic, int, bytes]


def obstacles(directory: Directory, exempt: set[Task | None]) -> list[str]:
    """What is under way here that a checkpoint cannot hold."""
    scheduler = directory.scheduler
    found = [
        f"the coroutine {task.describe()} is suspended"
        for task in scheduler.suspended.values()
        if task.awaited is not None and task not in exempt
    ]
    if scheduler.interrupted is not None and scheduler.interrupted not in exempt:
        found.append(f"{scheduler.interrupted.describe()} has not returned")
    waiting = [task for task in (*scheduler.timers.tasks(), *scheduler.frozen) if isinstance(task, FunctionCall)]
    found += [
        f"a timer or task is to call {task.describe()}" for task in waiting if task.stack is None and task not in exempt
    ]
    for collection in directory.collections.values():
        found += [f"calls wait for {collection.name_of(slot)} to be inserted" for slot in collection.early]
    found += [f"{element} is a member of a live window" for element in directory.migration.anchored]
    for team in directory.teams.table.values():
        if team.has_open_allreduce():
            found.append(f"an allreduce over {getattr(team.owner, 'name', team.owner)} is open")
    return found


def records(directory: Directory, busy: set[int], job: dict[str, Any] | None) -> Iterator[Record]:
    """`job` is what belongs to no PE in particular, and is given to one."""
    pickler = CheckpointPickler()
    branches: dict[Collection, set[Collection]] = {}  # the groups whose local members each collection's chares hold

    def dumps(what: object, value: object) -> bytes:
        try:
            if not isinstance(what, Element):
                return pickler.dumps(value)
            packing = Packing(what)
            data = packing.run(partial(pickler.dumps, value))
            branches.setdefault(what.collection, set()).update(packing.branches)
            return data
        except CharmlikeError as error:
            name = isinstance(what, Element) and what.chare is not None and luggage.unpicklable_attribute(what)
            culprit = f"the attribute {name!r} of {what}" if name else what
            raise CharmlikeError(f"{culprit} cannot be saved: {getattr(error, 'cause', error)}") from None

    if job is not None:
        yield ("reducers",), 0, dumps("a custom reducer", custom_reducers())
        yield ("job",), 0, dumps("a readonly value or a callback", job)
    collections = [known for known in directory.collections.values() if known.chare_class is not None]
    for collection in collections:
        if not collection.is_builtin and (len(collection.elements) if collection.form == Form.SINGLES else job):
            yield ("collection",), collection.id, dumps(collection.name, description(collection))

    queued = luggage.queued_calls(directory.scheduler)
    for collection in collections:
        for slot, element in sorted(collection.elements.items()):
            data = dumps(element, contents(element, luggage.calls_of(element, queued)))
            yield ("chare", collection.id, bool(element.counted)), slot, data
    check_no_circle(branches)

    for team in directory.teams.table.values():
        if team.id in busy:
            counts = {seat: count for seat, count in zip(seats_of(team), team.contributions(), strict=True) if count}
            yield ("reductions",), team.id, dumps("an open reduction", (team.owner, counts, *team.open_rounds()))

    pickler.futures |= lent_futures(directory.futures)
    saved: set[int] = set()
    while unsaved := pickler.futures.keys() - saved:  # a value may hold more futures
        saved |= unsaved
        for id in sorted(unsaved):
            if (state := state_of(pickler.futures[id])) is not None:
                yield ("future",), id, dumps("the value of a future", state)


def seats_of(team: Team) -> list[tuple[int, int]]:
    return [(collection.id, slot) for collection, slots in team.parts for slot in slots]


def check_no_circle(branches: dict[Collection, set[Collection]]) -> None:
    """A member that another holds must be unpickled before it."""
    try:
        TopologicalSorter(branches).prepare()
    except CycleError as error:
        names = " and ".join(sorted(group.name for group in error.args[1][1:]))
        raise CharmlikeError(f"the groups of {names} hold each other's local branches; keep a proxy in one") from None


def description(collection: Collection) -> tuple[Any, ...]:
    assert collection.chare_class is not None
    return collection, collection.chare_class.cls, collection.proxy, collection.sealed, collection.destroyed


def contents(element: Element, calls: list[Call]) -> tuple[Any, ...]:
    # A broadcast's results are not kept, as only a stack or a future that cannot be saved could want them.
    packed = [(call.method.name, call.args, call.keywords, call.reply, call.relayed) for call in calls]
    chare = element.chare
    if element.collection.is_builtin:
        chare = chare._saved_state() if hasattr(chare, "_saved_state") else None
    return luggage.record_of(element, packed), chare
