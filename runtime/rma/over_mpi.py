"""Windows over MPI. Each is a dynamic MPI window over its members' PEs, inside one lock_all for all its life.

MPI's atomics are not atomic with the processor's, so all of them come here, also those for this host.
"""

from array import array
from collections.abc import Callable
from threading import Thread
from time import monotonic
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from charmlike.runtime.errors import WindowError
from charmlike.runtime.rma.atomics import Op
from charmlike.runtime.rma.link import Carrier, Link, Place, Strides, as_bytes, pieces
from charmlike.runtime.rma.progress import KNOCK_PERIOD, Progress
from charmlike.runtime.rma.region import Region
from charmlike.runtime.rma.store import Store
from charmlike.runtime.scheduler.services import Services
from charmlike.runtime.sync.futures import Future

OPS = (MPI.NO_OP, MPI.REPLACE, MPI.SUM, MPI.PROD, MPI.MAX, MPI.MIN)
OPS += (MPI.LAND, MPI.LOR, MPI.LXOR, MPI.BAND, MPI.BOR, MPI.BXOR)  # type: ignore[assignment]
TYPES = {
    np.dtype(name): getattr(MPI, f"{name.upper()}_T")
    for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
} | {np.dtype(np.float32): MPI.FLOAT, np.dtype(np.float64): MPI.DOUBLE, np.dtype(bool): MPI.UINT8_T}
UNSIGNED = {size: TYPES[np.dtype(f"u{size}")] for size in (1, 2, 4, 8)}
EXTREMES: dict[int, np.ufunc] = {Op.MAX: np.maximum, Op.MIN: np.minimum}
BYTE, WORD = MPI.BYTE, MPI.UINT64_T
LONGEST_COPY = 1 << 15  # longer values are not copied; the call waits until MPI has taken them
MOST_KEPT = 1024
TAGS = 32749  # a prime below the least upper bound that MPI allows
KNOCK = [b"\1", BYTE]


def in_thread(collective: Callable[[], Any]) -> Any:
    """PEs may come to two windows' collectives in different orders, so only the coroutine waits for one."""
    done: Future[None] = Future()
    outcome = []

    def run() -> None:
        try:
            outcome.append(collective())
        except Exception as error:
            outcome.append(error)
        done.send()

    thread = Thread(target=run, name="a window's MPI collective", daemon=True)
    thread.start()
    done.get()
    thread.join()
    if isinstance(outcome[0], Exception):
        raise WindowError(f"MPI cannot make or free the window ({outcome[0]}); ++transport zmq needs nothing of it")
    return outcome[0]


def operation(op: int, dtype: np.dtype[Any]) -> MPI.Op:
    return MPI.LOR if dtype.kind == "b" and op == Op.SUM else OPS[op]


def layout(strides: Strides, count: int, base: MPI.Datatype, width: int) -> tuple[int, MPI.Datatype]:
    """A count and a type, which is new unless the elements are consecutive. An element is `width` of `base`."""
    if strides is None:
        return count * width, base
    kind = base.Create_contiguous(width)
    for extent, step in zip(*map(reversed, strides), strict=True):
        inner, kind = kind, kind.Create_hvector(extent, 1, step * width * base.size)
        inner.Free()
    return 1, kind.Commit()


def positions(start: int, shape: tuple[int, ...], steps: tuple[int, ...]) -> NDArray[np.int64]:
    found = np.array([start])
    for extent, step in zip(shape, steps, strict=True):
        found = np.add.outer(found, np.arange(extent) * step).reshape(-1)
    return found


class MpiLink(Link):
    carries_all_atomics = True

    def __init__(self, services: Services, progress: Progress, id: int, doors: dict[int, int]) -> None:
        super().__init__(services)
        self.progress = progress
        self.doors = doors
        self.ranks = {pe: rank for rank, pe in enumerate(sorted(doors))}
        self.knocked = dict.fromkeys(doors, 0.0)
        self.knocked[services.pe] = float("inf")
        self.kept: dict[int, list[object]] = {pe: [] for pe in doors}  # buffers that MPI may still use
        self.exposed: dict[tuple[int, int], int] = {}
        self.window: MPI.Win = in_thread(lambda: self.open(id % TAGS))
        self.window.Lock_all(MPI.MODE_NOCHECK)
        self.expose(progress.door)
        progress.add(self)

    def open(self, tag: int) -> MPI.Win:
        everyone = MPI.COMM_WORLD.Get_group()
        group = everyone.Incl(list(self.ranks))
        communicator = MPI.COMM_WORLD.Create_group(group, tag)
        try:
            return MPI.Win.Create_dynamic(comm=communicator)
        finally:
            for handle in (communicator, group, everyone):
                handle.Free()

    def expose(self, buffer: Any) -> None:
        if span := span_of(buffer):
            if span not in self.exposed:
                try:
                    self.window.Attach(MPI.buffer.fromaddress(*span))
                except MPI.Exception as error:
                    raise WindowError(f"MPI cannot expose the array: {error}") from None
            self.exposed[span] = self.exposed.get(span, 0) + 1

    def conceal(self, buffer: Any) -> None:
        if span := span_of(buffer):
            self.exposed[span] -= 1
            if not self.exposed[span]:
                del self.exposed[span]
                self.window.Detach(MPI.buffer.fromaddress(*span))

    def close(self) -> None:
        self.window.Unlock_all()
        in_thread(self.window.Free)
        self.progress.remove(self)

    def reach(self, pe: int) -> int:
        """That PE's rank. Now and then this knocks at its door, which keeps its thread calling MPI."""
        self.progress.calls += 1
        if (now := monotonic()) > self.knocked[pe]:
            self.knocked[pe] = now + KNOCK_PERIOD
            self.window.Put(KNOCK, self.ranks[pe], (self.doors[pe], 1, BYTE))
        return self.ranks[pe]

    def keep(self, pe: int, buffer: object) -> None:
        kept = self.kept[pe]
        if len(kept) >= MOST_KEPT:
            self.complete(pe)
        self.begun(pe)
        kept.append(buffer)

    def put(self, place: Place, start: int, strides: Strides, values: NDArray[Any]) -> None:
        pe, size, width = place.pe, values.nbytes, values.itemsize
        source = values.tobytes() if size <= LONGEST_COPY else as_bytes(values).data
        self.keep(pe, source)
        if strides is None and size <= LONGEST_COPY:
            return self.window.Put([source, BYTE], self.reach(pe), (place.address + start * width, size, BYTE))
        self.copy(self.window.Put, place, start, strides, memoryview(source), width)
        if size > LONGEST_COPY:
            self.window.Flush_local(self.ranks[pe])

    def get(self, place: Place, start: int, strides: Strides, out: NDArray[Any]) -> None:
        pe, size, width = place.pe, out.nbytes, out.itemsize
        self.keep(pe, out)
        if strides is None and size <= LONGEST_COPY and out.dtype in TYPES:
            return self.window.Get([out, BYTE], self.reach(pe), (place.address + start * width, size, BYTE))
        self.copy(self.window.Get, place, start, strides, as_bytes(out).data, width)

    def copy(self, call: Any, place: Place, start: int, strides: Strides, buffer: memoryview, width: int) -> None:
        for first, steps, count, span in pieces(start, strides, len(buffer) // width, width):
            number, kind = layout(steps, count, BYTE, width)
            call([buffer[span], BYTE], self.reach(place.pe), (place.address + first * width, number, kind))
            if steps is not None:
                kind.Free()

    def update(
        self, place: Place, start: int, strides: Strides, values: NDArray[Any], op: int, old: NDArray[Any] | None
    ) -> None:
        pe, width, base, how = place.pe, values.itemsize, TYPES[values.dtype], operation(op, values.dtype)
        if op in EXTREMES and values.dtype.kind == "u":
            return self.update_by_swaps(place, start, strides, values.reshape(-1), op, old)
        if old is None and how is MPI.NO_OP:
            return
        source = bytearray(values.data)  # mpi4py wants it writable
        self.keep(pe, (source, old))
        if old is None and strides is None and len(source) <= LONGEST_COPY:
            target = place.address + start * width, values.size, base
            return self.window.Accumulate([source, base], self.reach(pe), target, how)
        for first, steps, count, span in pieces(start, strides, values.size, width):
            origin = [memoryview(source)[span], base]
            target = place.address + first * width, *layout(steps, count, base, 1)
            if old is None:
                self.window.Accumulate(origin, self.reach(pe), target, how)
            else:
                self.window.Get_accumulate(origin, [as_bytes(old)[span], base], self.reach(pe), target, how)
            if steps is not None:
                target[2].Free()
        if old is None and len(source) > LONGEST_COPY:
            self.complete(pe)

    def update_by_swaps(
        self, place: Place, start: int, strides: Strides, values: NDArray[Any], op: int, old: NDArray[Any] | None
    ) -> None:
        """MPICH 4.0 compares unsigned numbers as signed, so their extremes are worked out here."""
        width, base = values.itemsize, TYPES[values.dtype]
        addresses = place.address + width * positions(start, *(strides or ((values.size,), (1,))))
        seen, unsettled = np.empty_like(values), np.ones(values.size, bool)
        self.update(place, start, strides, values, Op.READ, seen)
        self.complete(place.pe)
        while True:
            wanted, found = EXTREMES[op](seen, values), seen.copy()
            unsettled &= wanted != seen
            if not unsettled.any():
                break
            for at in np.flatnonzero(unsettled):
                new, expected, result = ([words[at : at + 1], base] for words in (wanted, seen, found))
                self.window.Compare_and_swap(new, expected, result, self.reach(place.pe), int(addresses[at]))
            self.complete(place.pe)
            unsettled, seen = found != seen, found
        if old is not None:
            old.reshape(-1)[:] = seen

    def update_one(self, place: Place, at: int, dtype: np.dtype[Any], op: int, bits: int) -> int:
        if op in EXTREMES and dtype.kind == "u":
            found = np.empty(1, dtype)
            self.update_by_swaps(place, at, None, np.array([bits], dtype), op, found)
            return int(found[0])
        width, base, rank = dtype.itemsize, TYPES[dtype], self.reach(place.pe)
        value, old = bits.to_bytes(width, "little"), bytearray(width)
        self.window.Fetch_and_op([value, base], [old, base], rank, place.address + at * width, operation(op, dtype))
        self.window.Flush(rank)
        return int.from_bytes(old, "little")

    def swap_if(self, place: Place, at: int, dtype: np.dtype[Any], bits: int, expected: int) -> int:
        width, rank = dtype.itemsize, self.reach(place.pe)
        base = UNSIGNED[width] if dtype.kind == "f" else TYPES[dtype]
        value, wanted, old = bits.to_bytes(width, "little"), expected.to_bytes(width, "little"), bytearray(width)
        self.window.Compare_and_swap([value, base], [wanted, base], [old, base], rank, place.address + at * width)
        self.window.Flush(rank)
        return int.from_bytes(old, "little")

    def add_each(self, additions: list[tuple[Region, int, int]]) -> list[int]:
        runs: list[tuple[Place, int, array[int]]] = []  # neighbouring words share one operation
        for region, at, step in additions:
            if runs and runs[-1][0] is region.place and runs[-1][1] + len(runs[-1][2]) == at:
                runs[-1][2].append(step)
            else:
                runs.append((region.place, at, array("Q", (step,))))
        results = [steps[:] for _, _, steps in runs]
        for (place, at, steps), old in zip(runs, results, strict=True):
            target = place.address + 8 * at, len(steps), WORD
            self.window.Get_accumulate((steps, WORD), (old, WORD), self.reach(place.pe), target)
        for pe in {place.pe for place, _, _ in runs}:
            self.window.Flush(self.ranks[pe])
        return [word for old in results for word in old]

    def flush_all(self) -> None:
        self.progress.calls += 1  # an epoch is ending, and the PE is about to poll for that itself
        if self.unfinished:
            super().flush_all()

    def complete(self, pe: int) -> None:
        self.window.Flush(self.ranks[pe])
        self.kept[pe].clear()


def span_of(buffer: Any) -> tuple[int, int] | None:
    memory = buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, np.uint8)
    return (memory.ctypes.data, memory.nbytes) if memory.nbytes else None


class MpiCarrier(Carrier):
    def __init__(self, services: Services) -> None:
        self.services = services
        self.progress = Progress()

    def contact(self, store: Store) -> int:
        return int(np.frombuffer(self.progress.door, np.uint8).ctypes.data)

    def link(self, id: int, contacts: dict[int, Any]) -> Link:
        return MpiLink(self.services, self.progress, id, contacts)
