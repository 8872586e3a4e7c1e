cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.platform.threads cimport MILLISECOND, pthread_t


cdef enum:
    KNOCK_PERIOD = 2 * MILLISECOND


@cython.final
cdef class Progress:
    cdef object door
    cdef uint64_t* knock
    cdef uint64_t calls  # the PE's own; while it makes them, it serves others too
    cdef uint64_t stopping
    cdef pthread_t thread
    cdef set links
    cdef int pid

    cdef void run(self) noexcept nogil
