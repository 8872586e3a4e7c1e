cimport cython
from libc.stdint cimport int64_t, uint64_t

from charmlike.runtime.platform.threads cimport pthread_t
from charmlike.runtime.transport.outbox cimport Outbox
from charmlike.runtime.transport.wire cimport Wire


@cython.final
cdef class Courier:
    cdef Outbox outbox
    cdef Wire wire
    cdef uint64_t* sleeper
    cdef object arrivals
    cdef int arrivals_fd
    cdef pthread_t thread
    cdef uint64_t stopping
    cdef int64_t attended_at

    cdef int start(self, uint64_t* sleeper) except -1
    cdef int stop(self) except -1
    cdef void watch_for_arrival(self) noexcept nogil
    cdef void run(self) noexcept nogil
    cdef int64_t make_round(self, bint called) noexcept nogil
