"""The way to memory on other hosts: what ZeroMQ's and MPI's have in common."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident

from charmlike.runtime.errors import WindowError
from charmlike.runtime.rma.meter import TRANSFERS


@cython.final
cdef class Place:
    """Exposed memory, as a link finds it. `record` is the offset of its Extent in its host's file."""

    def __cinit__(self, int pe, uint64_t record, uint64_t seal, size_t address):
        self.pe = pe
        self.record = record
        self.seal = seal
        self.address = address


cdef class Link:
    """Operations only begin here, and `flush` completes them. Arrays are in C order, and of the memory's dtype.

    Values are captured at the call. Whatever is unfinished when the method returns or suspends is flushed then.
    """

    def __init__(self, services):
        self.services = services
        self.transfers = services.scheduler.recorder.phase(TRANSFERS)
        self.unfinished = {}
        self.thread = PyThread_get_thread_ident()

    cpdef put(self, Place place, Py_ssize_t start, tuple strides, values):
        raise NotImplementedError

    cpdef get(self, Place place, Py_ssize_t start, tuple strides, out):
        raise NotImplementedError

    cpdef update(self, Place place, Py_ssize_t start, tuple strides, values, Op op, old):
        raise NotImplementedError

    cpdef uint64_t update_one(self, Place place, Py_ssize_t at, dtype, Op op, uint64_t bits) except? 0xBAD:
        """Update one element, and wait for the bits that were there."""
        raise NotImplementedError

    cpdef uint64_t swap_if(self, Place place, Py_ssize_t at, dtype, uint64_t bits, uint64_t expected) except? 0xBAD:
        raise NotImplementedError

    cpdef list add_each(self, list additions):
        """Add to several words in one round trip, in any order, and return what was in them.

        Each is a region, a position in it and a step.
        """
        raise NotImplementedError

    cpdef complete(self, int pe):
        """Wait for the operations on that PE, each of which has called `begun`."""
        raise NotImplementedError

    def expose(self, buffer):
        """This PE's memory has become part of the window."""

    def conceal(self, buffer):
        pass

    def close(self):
        """No PE will use this window again."""
        self.flush_all()

    cpdef check_thread(self):
        if <unsigned long>PyThread_get_thread_ident() != self.thread:
            raise WindowError("a thread of your own cannot use a window that spans hosts")

    cpdef list begun(self, int pe):
        """Returns the steps to take once the operations begun so far on that PE are complete."""
        self.check_thread()
        if not self.will_settle:
            self.will_settle = True
            self.services.soon(self.settle)
        return self.unfinished.setdefault(pe, [])

    cpdef flush(self, int pe):
        if pe in self.unfinished:
            self.check_thread()
            steps = self.unfinished.pop(pe)
            with self.transfers:
                self.complete(pe)
            for step in steps:
                step()

    cpdef flush_all(self):
        if self.unfinished:
            for pe in list(self.unfinished):
                self.flush(pe)

    def settle(self):
        self.will_settle = False
        self.flush_all()


class Carrier:
    """Makes the links of windows that span hosts."""

    def contact(self, store):
        """What other hosts need to reach this one's memory."""
        raise NotImplementedError

    def link(self, id, contacts):
        """Called in a coroutine on each of those PEs."""
        raise NotImplementedError
