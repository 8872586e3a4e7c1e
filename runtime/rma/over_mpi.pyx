"""Windows over MPI.

MPI's atomics are not atomic with the processor's, so all of them come here, also those for this host.
"""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint64_t

from charmlike.runtime.platform.threads cimport nanoseconds
from charmlike.runtime.reductions.reducers cimport LOGICAL_AND, LOGICAL_OR, LOGICAL_XOR, MAX, MIN, NOP, PRODUCT, SUM
from charmlike.runtime.rma.atomics cimport BITWISE_AND, BITWISE_OR, BITWISE_XOR, REPLACE, Op
from charmlike.runtime.rma.link cimport Link, Place
from charmlike.runtime.rma.mpi_window cimport Elements, Handle, MpiWindow, layout
from charmlike.runtime.rma.ndarrays cimport _import_array, data_of, length_of, width_of
from charmlike.runtime.rma.progress cimport KNOCK_PERIOD, Progress
from charmlike.runtime.rma.region cimport Region

import numpy as np
from mpi4py import MPI

from charmlike.runtime.rma.link import Carrier
from charmlike.runtime.rma.strides import pieces

_import_array()

cdef enum:
    LONGEST_COPY = 1 << 15  # longer values are not copied; the call waits until MPI has taken them
    MOST_KEPT = 1024
    MOST_ADDITIONS = 4

cdef enum Action:
    PUT
    GET
    UPDATE

cdef dict OPS = {
    op: handle.handle for op, handle in {
        NOP: MPI.NO_OP, REPLACE: MPI.REPLACE, SUM: MPI.SUM, PRODUCT: MPI.PROD, MAX: MPI.MAX, MIN: MPI.MIN,
        LOGICAL_AND: MPI.LAND, LOGICAL_OR: MPI.LOR, LOGICAL_XOR: MPI.LXOR,
        BITWISE_AND: MPI.BAND, BITWISE_OR: MPI.BOR, BITWISE_XOR: MPI.BXOR,
    }.items()
}
cdef dict TYPES = {
    np.dtype(f"{sign}int{bits}"): getattr(MPI, f"{sign}int{bits}_t".upper())
    for sign in ("", "u") for bits in (8, 16, 32, 64)
} | {np.dtype(np.float32): MPI.FLOAT, np.dtype(np.float64): MPI.DOUBLE, np.dtype(bool): MPI.UINT8_T}
cdef dict UNSIGNED = {size: TYPES[np.dtype(f"u{size}")] for size in (1, 2, 4, 8)}
cdef Handle BYTE = MPI.BYTE.handle, WORD = MPI.UINT64_T.handle
cdef char knock = 1


cdef Handle operation(Op op, dtype) except? 0:
    return OPS[LOGICAL_OR if op == SUM and dtype.kind == "b" else op]


cdef inline bint needs_swaps(Op op, dtype) except -1:
    """MPICH 4.0 compares unsigned numbers as signed, so their extremes are worked out at the origin."""
    return (op == MAX or op == MIN) and dtype.kind == "u"


cdef inline Elements element(Place place, Py_ssize_t at, Py_ssize_t width, Handle kind) noexcept:
    return Elements(<char*>place.address + at * width, 1, kind)


def positions(start, shape, steps):
    found = np.array([start])
    for extent, step in zip(shape, steps, strict=True):
        found = np.add.outer(found, np.arange(extent) * step).reshape(-1)
    return found


@cython.final
cdef class Peer:
    cdef int rank
    cdef size_t door
    cdef int64_t next_knock
    cdef list kept  # buffers that MPI may still use

    def __cinit__(self, int rank, size_t door, bint is_me):
        self.rank = rank
        self.door = door
        self.next_knock = INT64_MAX if is_me else 0
        self.kept = []


@cython.final
cdef class MpiLink(Link):
    cdef Progress progress
    cdef MpiWindow window
    cdef dict peers

    def __init__(self, services, Progress progress, id, doors):
        Link.__init__(self, services)
        self.carries_all_atomics = True
        self.progress = progress
        self.peers = {pe: Peer(rank, doors[pe], pe == services.pe) for rank, pe in enumerate(sorted(doors))}
        self.window = MpiWindow(list(self.peers), id)
        self.window.expose(progress.door)
        progress.add(self)

    def expose(self, buffer):
        self.window.expose(buffer)

    def conceal(self, buffer):
        self.window.conceal(buffer)

    def close(self):
        Link.close(self)
        self.window.free()
        self.progress.remove(self)

    cdef Peer reach(self, int pe):
        """Now and then this knocks at the PE's door, which keeps its thread calling MPI."""
        self.check_thread()
        cdef Peer peer = self.peers[pe]
        cdef int64_t now = nanoseconds()
        self.progress.calls += 1
        if now > peer.next_knock:
            peer.next_knock = now + KNOCK_PERIOD
            self.window.put(Elements(&knock, 1, BYTE), peer.rank, Elements(<void*>peer.door, 1, BYTE))
        return peer

    cpdef put(self, Place place, Py_ssize_t start, tuple strides, values):
        self.send(PUT, place, start, strides, values, 0, None)

    cpdef get(self, Place place, Py_ssize_t start, tuple strides, out):
        self.begin(GET, place, start, strides, out, data_of(out), 0, NULL, out)

    cpdef update(self, Place place, Py_ssize_t start, tuple strides, values, Op op, old):
        dtype = values.dtype
        if needs_swaps(op, dtype):
            self.update_by_swaps(place, start, strides, values.reshape(-1), op, old)
        elif op != NOP or old is not None:
            self.send(UPDATE, place, start, strides, values, operation(op, dtype), old)

    cdef int send(self, Action action, Place place, Py_ssize_t start, tuple strides, values, Handle op, old) except -1:
        """Begin an operation that captures its values."""
        cdef Py_ssize_t size = length_of(values) * width_of(values)
        cdef char* fetched = NULL if old is None else data_of(old)
        cdef bytes copy
        # An update may be of these very values, and one that fetches is not to be waited for.
        if size <= LONGEST_COPY or action == UPDATE:
            copy = data_of(values)[:size]
            self.begin(action, place, start, strides, values, copy, op, fetched, (copy, old))
        else:
            self.begin(action, place, start, strides, values, data_of(values), op, NULL, None)
            self.window.flush_local(self.reach(place.pe).rank)
        if size > LONGEST_COPY and action == UPDATE and old is None:  # or copies would pile up
            self.complete(place.pe)
        return 0

    cdef int begin(
        self, Action action, Place place, Py_ssize_t start, tuple strides, like, char* data, Handle op, char* old, owner
    ) except -1:
        """`data` and `old` have the size and dtype of the array `like`, and last as long as `owner`."""
        cdef Py_ssize_t first, count = length_of(like), width = width_of(like), skip
        cdef Peer peer = self.reach(place.pe)
        cdef Elements own, target
        if len(peer.kept) >= MOST_KEPT:
            self.complete(place.pe)
        self.begun(place.pe)
        peer.kept.append(owner)
        base = TYPES[like.dtype] if action == UPDATE else UNSIGNED.get(width, MPI.BYTE)
        cdef Py_ssize_t each = 1 if base is not MPI.BYTE else width
        parts = [(start, strides, count, None)]
        if count * width > LONGEST_COPY:
            parts = pieces(start, strides, count, width)
        for first, steps, count, span in parts:
            skip = 0 if span is None else span.start
            own = Elements(data + skip, count * each, base.handle)
            target = Elements(<char*>place.address + first * width, own.count, own.kind)
            if steps is not None:
                target.count, target.kind = 1, layout(steps, base, each)
            if action == PUT:
                self.window.put(own, peer.rank, target)
            elif action == GET:
                self.window.get(own, peer.rank, target)
            else:
                self.window.update(own, old + skip if old else NULL, peer.rank, target, op)
        return 0

    cdef int update_by_swaps(self, Place place, Py_ssize_t start, tuple strides, values, Op op, old) except -1:
        cdef Py_ssize_t at, width = width_of(values)
        cdef Handle kind = TYPES[values.dtype].handle
        places = positions(start, *(strides or ((values.size,), (1,))))
        seen, unsettled = np.empty_like(values), np.ones(values.size, bool)
        self.update(place, start, strides, values, NOP, seen)
        self.complete(place.pe)
        while True:
            wanted, found = (np.maximum if op == MAX else np.minimum)(seen, values), seen.copy()
            unsettled &= wanted != seen
            if not unsettled.any():
                break
            for at in np.flatnonzero(unsettled).tolist():
                self.window.swap_if(
                    data_of(wanted) + at * width, data_of(seen) + at * width, data_of(found) + at * width,
                    self.reach(place.pe).rank, element(place, places[at], width, kind),
                )
            self.complete(place.pe)
            unsettled, seen = found != seen, found
        if old is not None:
            old.reshape(-1)[:] = seen
        return 0

    cpdef uint64_t update_one(self, Place place, Py_ssize_t at, dtype, Op op, uint64_t bits) except? 0xBAD:
        if needs_swaps(op, dtype):
            found = np.empty(1, dtype)
            self.update_by_swaps(place, at, None, np.array([bits], dtype), op, found)
            return int(found[0])
        cdef uint64_t old = 0
        cdef int rank = self.reach(place.pe).rank
        cdef Elements target = element(place, at, dtype.itemsize, TYPES[dtype].handle)
        self.window.update(Elements(&bits, 1, target.kind), &old, rank, target, operation(op, dtype))
        self.window.flush(rank)
        return old

    cpdef uint64_t swap_if(self, Place place, Py_ssize_t at, dtype, uint64_t bits, uint64_t expected) except? 0xBAD:
        cdef uint64_t old = 0
        cdef int rank = self.reach(place.pe).rank
        base = UNSIGNED[dtype.itemsize] if dtype.kind == "f" else TYPES[dtype]
        self.window.swap_if(&bits, &expected, &old, rank, element(place, at, dtype.itemsize, base.handle))
        self.window.flush(rank)
        return old

    cpdef list add_each(self, list additions):
        cdef uint64_t steps[MOST_ADDITIONS]
        cdef uint64_t old[MOST_ADDITIONS]
        cdef Elements targets[MOST_ADDITIONS]
        cdef int ranks[MOST_ADDITIONS]
        cdef Py_ssize_t at, number, run, runs = 0, count = len(additions)
        cdef Region words, before = None
        cdef Elements target
        assert count <= MOST_ADDITIONS
        for number in range(count):
            words, at, steps[number] = additions[number]
            target = element(words.place, at, 8, WORD)
            if words is before and target.at == <uint64_t*>targets[runs - 1].at + targets[runs - 1].count:
                targets[runs - 1].count += 1  # neighbouring words share one operation
            else:
                targets[runs], ranks[runs] = target, self.reach(words.place.pe).rank
                runs += 1
            before = words
        number = 0
        for run in range(runs):
            target = targets[run]
            self.window.update(Elements(&steps[number], target.count, WORD), &old[number], ranks[run], target, OPS[SUM])
            number += target.count
        for run in reversed(range(runs)):
            self.window.flush(ranks[run])
        return [old[number] for number in range(count)]

    cpdef flush_all(self):
        self.progress.calls += 1  # an epoch is ending, and the PE is about to poll for that itself
        Link.flush_all(self)

    cpdef complete(self, int pe):
        cdef Peer peer = self.peers[pe]
        self.window.flush(peer.rank)
        peer.kept.clear()


class MpiCarrier(Carrier):
    def __init__(self, services):
        self.services = services
        self.progress = Progress()

    def contact(self, store):
        return <size_t>(<Progress>self.progress).knock

    def link(self, id, contacts):
        return MpiLink(self.services, self.progress, id, contacts)
