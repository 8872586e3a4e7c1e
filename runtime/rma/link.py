"""The way to memory on other hosts: what ZeroMQ's and MPI's have in common."""

from collections.abc import Callable, Iterator
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from charmlike.runtime.errors import WindowError
from charmlike.runtime.rma.store import Store
from charmlike.runtime.scheduler.services import Services

if TYPE_CHECKING:
    from charmlike.runtime.rma.region import Region

LARGEST_PIECE = 4 << 20

Strides = tuple[tuple[int, ...], tuple[int, ...]] | None  # a shape and its steps in elements; None if consecutive


class Place(NamedTuple):
    """Exposed memory, as a link finds it."""

    pe: int
    record: int  # the offset of its Extent in its host's file
    seal: int
    address: int


def elements(buffer: Any, dtype: np.dtype[Any], start: int, count: int, strides: Strides) -> NDArray[Any]:
    """A view of some of a buffer's elements. NumPy refuses one that would reach outside."""
    size = dtype.itemsize
    if strides is None:
        return np.ndarray(count, dtype, buffer, start * size)
    return np.ndarray(strides[0], dtype, buffer, start * size, [step * size for step in strides[1]])


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def pieces(
    start: int, strides: Strides, count: int, width: int, at: int = 0
) -> Iterator[tuple[int, Strides, int, slice]]:
    """Halve a selection until its pieces are small. Each has a start, strides, a count, and its packed bytes."""
    if count * width <= LARGEST_PIECE or count == 1:
        yield start, strides, count, slice(at, at + count * width)
    elif strides is not None and strides[0][0] == 1:
        yield from pieces(start, (strides[0][1:], strides[1][1:]), count, width, at)
    else:
        (extent, *rest), steps = strides or ((count,), (1,))
        each = count // extent
        for first, length in ((0, extent // 2), (extent // 2, extent - extent // 2)):
            half = strides and ((length, *rest), steps)
            yield from pieces(start + first * steps[0], half, length * each, width, at + first * each * width)


class Link:
    """Operations only begin here, and `flush` completes them. Arrays are in C order, and of the memory's dtype.

    Values are captured at the call. Whatever is unfinished when the method returns or suspends is flushed then.
    """

    carries_all_atomics = False  # also those on this host, if its own are not atomic with the processor's

    def __init__(self, services: Services) -> None:
        self.services = services
        self.unfinished: dict[int, list[Callable[[], object]]] = {}  # by PE, what is to follow its operations
        self.will_settle = False
        self.thread = get_ident()

    def put(self, place: Place, start: int, strides: Strides, values: NDArray[Any]) -> None:
        raise NotImplementedError

    def get(self, place: Place, start: int, strides: Strides, out: NDArray[Any]) -> None:
        raise NotImplementedError

    def update(
        self, place: Place, start: int, strides: Strides, values: NDArray[Any], op: int, old: NDArray[Any] | None
    ) -> None:
        raise NotImplementedError

    def update_one(self, place: Place, at: int, dtype: np.dtype[Any], op: int, bits: int) -> int:
        """Update one element, and wait for the bits that were there."""
        raise NotImplementedError

    def swap_if(self, place: Place, at: int, dtype: np.dtype[Any], bits: int, expected: int) -> int:
        raise NotImplementedError

    def add_each(self, additions: "list[tuple[Region, int, int]]") -> list[int]:
        """Add to several words in one round trip, in any order, and return what was in them."""
        raise NotImplementedError

    def complete(self, pe: int) -> None:
        """Wait for the operations on that PE, each of which has called `begun`."""
        raise NotImplementedError

    def expose(self, buffer: Any) -> None:
        """This PE's memory has become part of the window."""

    def conceal(self, buffer: Any) -> None:
        pass

    def close(self) -> None:
        """No PE will use this window again."""

    def then(self, pe: int, steps: list[Callable[[], object]]) -> None:
        """Take these steps once the operations begun so far on that PE are complete."""
        self.begun(pe).extend(steps)

    def check_thread(self) -> None:
        if get_ident() != self.thread:
            raise WindowError("a thread of your own cannot use a window that spans hosts")

    def begun(self, pe: int) -> list[Callable[[], object]]:
        self.check_thread()
        if not self.will_settle:
            self.will_settle = True
            self.services.soon(self.settle)
        return self.unfinished.setdefault(pe, [])

    def flush(self, pe: int) -> None:
        if pe in self.unfinished:
            self.check_thread()
            steps = self.unfinished.pop(pe)
            self.complete(pe)
            for step in steps:
                step()

    def flush_all(self) -> None:
        for pe in list(self.unfinished):
            self.flush(pe)

    def settle(self) -> None:
        self.will_settle = False
        self.flush_all()


class Carrier:
    """Makes the links of windows that span hosts."""

    def contact(self, store: Store) -> object:
        """What other hosts need to reach this one's memory."""

    def link(self, id: int, contacts: dict[int, Any]) -> Link:
        """Called in a coroutine on each of those PEs."""
        raise NotImplementedError
