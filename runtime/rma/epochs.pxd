cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.rma.link cimport Link
from charmlike.runtime.rma.meter cimport Meter
from charmlike.runtime.rma.part cimport Part
from charmlike.runtime.rma.signals cimport Signals
from charmlike.runtime.scheduler.scheduler cimport Scheduler


# Each is counted apart, so that one member's fence cannot let another free the window.
cdef enum Barrier:
    FENCE
    FREE


@cython.final
cdef class Epochs:
    cdef Scheduler scheduler
    cdef Meter meter
    cdef Link link
    cdef Part me
    cdef Signals host
    cdef uint64_t members_here
    cdef list partners
    cdef uint64_t meetings[2]  # by Barrier
    cdef bint meeting
    cdef list origins  # of the open post
    cdef list targets  # of the open start
    cdef uint64_t completions
    cdef dict starts

    cdef int meet(self, Barrier barrier) except -1
    cdef int meet_other_hosts(self, Py_ssize_t base, uint64_t number, str awaited) except -1
    cdef int post(self, list origins) except -1
    cdef int start(self, list targets) except -1
    cdef int complete(self) except -1
    cdef int wait(self) except -1
    cdef bint test(self) except -1
    cdef int signal(self, Part part, Py_ssize_t word) except -1
    cdef int reach(self, Signals signals, Py_ssize_t word, uint64_t count, str awaited, list parts) except -1
