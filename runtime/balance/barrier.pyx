"""This PE's elements that use AtSync, and the measuring of elements for the balancer."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint64_t

from charmlike.runtime.chares.broadcasts cimport Sweep
from charmlike.runtime.chares.collection cimport Collection, Directory
from charmlike.runtime.chares.element cimport Element

from collections import deque
from itertools import islice

from charmlike.runtime.errors import CharmlikeError

cdef enum:
    OBJECT_BYTES = 100  # one Python object takes about as long to move as this many bytes of an array
    SAMPLED_ITEMS = 8
    DEEPEST = 3

cdef struct Measure:
    uint64_t collection
    uint64_t slot
    double seconds
    float earlier_seconds  # negative if unknown
    float size
    uint64_t movable

MEASURE_FIELDS = [
    ("collection", "u8"), ("slot", "u8"), ("seconds", "f8"), ("earlier", "f4"), ("size", "f4"), ("movable", "u8")
]


cdef double size_of(object value, int depth) except -1:
    """A rough guess, in little time."""
    if isinstance(value, (str, bytes, bytearray)):
        return OBJECT_BYTES + len(value)
    if not isinstance(value, (list, tuple, dict, set, frozenset, deque)):
        if hasattr(type(value), "nbytes") and type(value).__module__.partition(".")[0] == "numpy":
            return OBJECT_BYTES + value.nbytes
        if type(value).__dictoffset__ == 0 or isinstance(value, type) or depth >= DEEPEST:
            return OBJECT_BYTES
        attributes = list(object.__getattribute__(value, "__dict__").values())
        return OBJECT_BYTES + sum([size_of(attribute, depth + 1) for attribute in attributes])
    if depth >= DEEPEST or not value:
        return OBJECT_BYTES * (1 + len(value))
    sample = list(islice(value.values() if isinstance(value, dict) else value, SAMPLED_ITEMS))
    return OBJECT_BYTES + sum([size_of(item, depth + 1) for item in sample]) * len(value) / len(sample)


def measure(elements, double ticks_per_second, bint resize):
    """Their loads, as an array of MEASURE_FIELDS, and the total in clock ticks."""
    packed = PyBytes_FromStringAndSize(NULL, len(elements) * sizeof(Measure))
    cdef Measure* row = <Measure*><char*>packed
    cdef Element element
    cdef uint64_t total = 0
    for element in elements:
        if resize or not element.size:
            element.size = size_of(element.chare, 0)
        anchored = element in element.collection.directory.migration.anchored
        row[0] = Measure(
            element.collection.id, element.slot, element.load / ticks_per_second, element.earlier_seconds,
            element.size, not (element.pinned or element.unmovable or element.active or anchored),
        )
        total += element.load
        row += 1
    return packed, total


def forget_loads(elements, double ticks_per_second):
    cdef Element element
    for element in elements:
        element.earlier_seconds = element.load / ticks_per_second
        element.load = 0
        element.unmovable -= element.unmovable > 0


@cython.final
cdef class Barrier:
    """Tells `rounds` when every member has arrived, and when the membership changes."""

    cdef Directory directory
    cdef object rounds
    cdef readonly dict members  # as an ordered set
    cdef readonly Py_ssize_t arrived

    def __cinit__(self, Directory directory, rounds):
        self.directory = directory
        self.rounds = rounds
        self.members = {}
        directory.barrier = self

    cpdef add(self, Element element):
        element.uses_sync = True
        self.members[element] = None
        self.arrived += element.at_sync

    cpdef remove(self, Element element):
        del self.members[element]
        self.arrived -= element.at_sync

    def add_array(self, Collection collection, list elements):
        for element in elements:
            self.add(element)
        self.rounds.expect(collection.size)

    def add_inserted(self, Element element):
        self.add(element)
        self.rounds.note_insertion(element.collection)

    def remove_destroyed(self, Element element):
        self.remove(element)
        self.rounds.note_destruction()

    def remove_array(self, Collection collection):
        self.rounds.note_end_of(collection)

    def arrive(self, Element element):
        if not element.uses_sync:
            raise CharmlikeError(f"{element} called AtSync, so it must be created with useAtSync=True")
        if element.at_sync:
            raise CharmlikeError(f"{element} called AtSync again before its resumeFromSync")
        element.at_sync = True
        self.arrived += 1
        if self.arrived == len(self.members):
            self.rounds.report_soon()

    def suspended(self):
        return [element for element in self.members if (<Element>element).active]

    def release(self):
        cdef Sweep sweep = Sweep.__new__(Sweep)
        cdef Element element
        sweep.elements = [element for element in self.members if element.at_sync]
        sweep.method_key = "resumeFromSync"
        sweep.values = ()
        for element in sweep.elements:
            element.at_sync = False
        self.arrived = 0
        self.directory.scheduler.ready.append(sweep)
