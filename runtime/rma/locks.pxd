cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.rma.link cimport Link
from charmlike.runtime.rma.meter cimport Meter
from charmlike.runtime.rma.part cimport Part
from charmlike.runtime.rma.signals cimport Goal, Signals
from charmlike.runtime.scheduler.scheduler cimport Scheduler


cdef class Locks


@cython.final
cdef class Hold:
    cdef Locks locks
    cdef Part part  # None for lock_all
    cdef Py_ssize_t shared
    cdef bint exclusive
    cdef object taker  # the coroutine that took it last

    cdef int acquire(self, bint shared) except -1
    cdef int release(self) except -1


@cython.final
cdef class Locks:
    cdef Scheduler scheduler
    cdef Meter meter
    cdef Signals gate
    cdef Link link
    cdef dict holds
    cdef Hold latest
    cdef Hold everything
    cdef Py_ssize_t held
    cdef Py_ssize_t writing  # those of them that are exclusive
    cdef double patience     # how long to give way to lock_all; 0 if nobody was seen to wish for it
    cdef double next_courtesy

    cdef Hold look_up(self, Part part)
    cdef int give_way(self, Part part) except -1
    cdef int acquire_all(self) except -1
    cdef int release_all(self) except -1
    cdef int left_gate(self, uint64_t before, uint64_t step, uint64_t field) except -1
    cdef bint wait(self, Signals signals, Py_ssize_t word, Goal goal, str kind, Part part, double patience=*) except -1
    cdef int close(self) except -1
    cdef str describe(self)

    cdef inline Hold on(self, Part part):
        return self.latest if self.latest.part is part else self.look_up(part)
