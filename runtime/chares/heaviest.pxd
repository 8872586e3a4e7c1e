cimport cython
from libc.stdint cimport int64_t, uint64_t

from charmlike.runtime.chares.collection cimport Collection


@cython.final
cdef class Heaviest:
    cdef int64_t until_sample  # ticks in methods, as is `gap`
    cdef int64_t gap
    cdef uint64_t chance
    cdef uint64_t began
    cdef uint64_t due
    cdef dict ticks  # by collection id and slot, so that no chare is kept alive

    cdef int sample(self, Collection collection, uint64_t slot, int64_t ticks) except -1
    cdef int publish(self, Collection any_collection) except -1

    cdef inline void count(self, Collection collection, uint64_t slot, int64_t ticks) noexcept:
        self.until_sample -= ticks
        if self.until_sample < 0:
            self.sample(collection, slot, ticks)
