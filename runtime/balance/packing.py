"""Pickling a chare so that what it shared before, it shares after, or else the pickling fails.

Checkpoints hold the names of the functions that the reducers return.
"""

import mmap
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from charmlike.runtime.chares.chare import Chare
from charmlike.runtime.chares.collection import Collection, Form
from charmlike.runtime.chares.element import Element, set_traveller, traveller
from charmlike.runtime.chares.proxy import Proxy, whole_proxy
from charmlike.runtime.codec.pickling import reduce_first_with
from charmlike.runtime.errors import CharmlikeError

Packed = TypeVar("Packed")


class NoLocalBranch(CharmlikeError):
    """A chare holds a member of a group that has none here, or none yet."""


class Packing:
    def __init__(self, element: Element) -> None:
        self.element = element
        self.owners: list[Any] = []  # of the memory of each array met
        self.shared: set[int] = set()
        self.branches: set[Collection] = set()  # the groups whose members it holds

    def run(self, dump: Callable[[], Packed]) -> Packed:
        """A view goes as a copy of its own unless the chare has more of that memory, which only a first try shows."""
        set_traveller(self.element)
        reduce_first_with(self.reduce)
        try:
            packed = dump()
            if len(self.owners) > 1:
                self.shared = {owner for owner, count in Counter(map(id, self.owners)).items() if count > 1}
            return dump() if self.shared else packed
        finally:
            set_traveller(None)
            reduce_first_with(None)

    def reduce(self, value: Any) -> Any:
        if value is type(self.element.chare):
            return travellers_class, ()  # which saves sending one that has no name with every chare
        if isinstance(value, Chare):
            return self.reduce_chare(getattr(value, "_charmlike", None))
        if "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray):
            return self.reduce_array(value)
        return NotImplemented

    def reduce_chare(self, element: Element | None) -> Any:
        if element is None or element is self.element:
            return NotImplemented
        if element.collection.form != Form.GROUP:
            raise CharmlikeError(f"it is the chare {element} itself, where a proxy is needed")
        self.branches.add(element.collection)
        return local_branch, (whole_proxy(element.collection),)

    def reduce_array(self, array: Any) -> Any:
        plain = sys.modules["numpy"].ndarray
        owner = owner_of(array, plain)
        if array.flags.writeable and isinstance(getattr(owner.base, "obj", owner.base), mmap.mmap):
            raise CharmlikeError("it is mapped from a file or from shared memory, which a copy would not be")
        self.owners.append(owner)
        if array is owner or id(owner) not in self.shared:
            return NotImplemented
        if type(array) is not plain or owner.dtype.hasobject or not owner.flags.forc:
            raise CharmlikeError("it is a view of another of the chare's arrays, of a kind that cannot be made again")
        offset = array.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
        return view_of, (owner, offset, array.shape, array.strides, array.dtype, array.flags.writeable)


def owner_of(array: Any, plain: type) -> Any:
    """The last array behind a view. A memoryview may stand between them, as does a stand-in after `as_strided`."""
    owner = behind = array
    while behind is not None:
        if isinstance(behind, plain):
            owner = behind
        if isinstance(behind, memoryview):
            behind = behind.obj
        else:
            is_view = isinstance(behind, plain) or type(behind).__module__.startswith("numpy.")
            behind = getattr(behind, "base", None) if is_view else None
    return owner


def travellers_class() -> type:
    chare_class = traveller().collection.chare_class
    assert chare_class is not None
    return chare_class.cls


def local_branch(group: Proxy) -> Chare:
    member: Chare | None = group.ckLocalBranch()
    if member is None:
        raise NoLocalBranch(f"it holds a member of {group}, which has none on this PE")
    return member


def view_of(owner: Any, offset: int, shape: Any, strides: Any, dtype: Any, writeable: bool) -> Any:
    import numpy as np

    view = np.ndarray(shape, dtype, owner.ravel("K").view(np.uint8), offset, strides)
    view.flags.writeable = writeable
    return view
