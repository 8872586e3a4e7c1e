"""What becomes of a group's members on another number of PEs. No state may be lost, or counted twice."""

from collections import deque
from collections.abc import Iterable
from numbers import Number
from typing import Any, NamedTuple

from charmlike.runtime.chares.chare import Chare
from charmlike.runtime.chares.collection import Collection
from charmlike.runtime.chares.proxy import Proxy, RemoteMethod
from charmlike.runtime.errors import CharmlikeError

MERGE, RESET = "mergeOnRestart", "resetOnRestart"
SETTING_UP = frozenset({"__init__", "updateGlobals"})  # calls that every member gets, new ones too
SET_BY_RUNTIME = frozenset({"_charmlike", "thisIndex", "thisProxy"})
REFERENCES = (Proxy, RemoteMethod, Chare)
CONTAINERS = (str, bytes, bytearray, list, tuple, set, frozenset, dict, deque)


class Member(NamedTuple):
    """As it was saved."""

    pe: int
    chare: Any  # None until its constructor has run
    calls: set[str]  # the methods that it has yet to run
    has_unread_items: bool


class Regrouping:
    """`saved` are the PEs that had a member, out of `old_pes`."""

    def __init__(self, group: Collection, saved: Iterable[int], old_pes: int, pes: int) -> None:
        self.group = group
        self.old_pes = old_pes
        self.kept = sorted(pe for pe in saved if pe < pes)
        self.dropped = sorted(pe for pe in saved if pe >= pes)
        assert group.proxy is not None and group.chare_class is not None
        self.cls = group.chare_class.cls
        if group.proxy.issec and self.dropped:
            raise CharmlikeError(f"the group of {group.name} was made with onPEs, and needs PE {self.dropped[-1]}")
        self.added = [] if group.proxy.issec else list(range(old_pes, pes))

    def inherited_by(self, pe: int) -> list[int]:
        """The dropped members that are to be merged into the one on that PE."""
        if pe not in self.kept or not hasattr(self.cls, MERGE):
            return []
        return self.dropped[self.kept.index(pe) :: len(self.kept)]

    def check(self, members: Iterable[Member]) -> None:
        """Raise unless the group can change size."""
        # The runtime's own groups and maps hold only settings.
        is_settings = self.group.is_builtin or hasattr(self.cls, "procNum")
        first_references = holder = unborn = None
        for member in members:
            if member.pe in self.dropped and (calls := member.calls - SETTING_UP):
                raise self.refusal(member.pe, f"has yet to run {min(calls)}")
            if member.has_unread_items and member.pe in (self.dropped or self.kept[:1]):
                raise self.refusal(member.pe, "has yet to receive an item on a channel")
            if member.chare is None:
                unborn = member.pe
            elif holder is None and not is_settings:
                state = saved_state(member.chare)
                references = {name: value for name, value in state.items() if isinstance(value, REFERENCES)}
                first_references = references if first_references is None else first_references
                # Equal values prove nothing, since partial sums may be equal. Nor does a sole member's 0 or proxy,
                # which may be its rank or its neighbour.
                alike = references == first_references and len(self.kept + self.dropped) > 1
                if held := [name for name, value in state.items() if not is_nothing(value, alike)]:
                    holder = member.pe, held[0]
        if holder is not None:
            self.check_may_hold(*holder, unborn)

    def check_may_hold(self, pe: int, attribute: str, unborn: int | None) -> None:
        if unborn is not None:  # the constructors would share their work out in two different ways
            raise self.refusal(unborn, "has yet to run __init__")
        if self.dropped and not self.kept:
            raise self.refusal(pe, f"holds state ({attribute}), and no member is left to merge it into")
        if self.dropped and not hasattr(self.cls, MERGE):
            cure = f"{MERGE}(self, other) to {self.group.name}, to take over what a dropped member holds"
        elif self.added and not hasattr(self.cls, RESET):
            cure = f"{RESET}(self) to {self.group.name}, to clear what a new member must not copy from the first"
        else:
            return
        raise self.refusal(pe, f"holds state ({attribute})", f". Or add {cure}; for a cache it may do nothing")

    def refusal(self, pe: int, reason: str, cure: str = "") -> CharmlikeError:
        return CharmlikeError(f"{self.group.name_of(pe)} {reason}, so its group needs {self.old_pes} PE(s){cure}")


def saved_state(chare: Any) -> dict[str, Any]:
    try:
        state = chare.__getstate__()
    except Exception:  # it may expect something that only the original had
        state = vars(chare)
    parts = state if isinstance(state, dict) else {"what __getstate__ gives": state}
    if isinstance(chare, CONTAINERS):
        parts = parts | {"its items": list(chare)}
    return {name: value for name, value in parts.items() if name not in SET_BY_RUNTIME}


def is_nothing(value: object, alike: bool) -> bool:
    if isinstance(value, REFERENCES):
        return alike
    if isinstance(value, Number):
        return alike and not value
    return value is None or (isinstance(value, CONTAINERS) and not value)
