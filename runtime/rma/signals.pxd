cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.reductions.reducers cimport SUM
from charmlike.runtime.rma.region cimport Region
from charmlike.runtime.scheduler.scheduler cimport Scheduler
from charmlike.runtime.scheduler.services cimport Services


cdef enum:
    BELL = 2    # the word with a bit for each PE, modulo 64, that has a sleeper
    ASLEEP = 1  # in a word that is waited on: somebody must be told when it changes
    ONE = 2     # so such words count in twos

# The word's bits under the mask are those of the value. With no mask, the word has reached the value.
cdef struct Goal:
    uint64_t value
    uint64_t mask


cdef inline bint meets(uint64_t word, Goal goal) noexcept:
    return word >= goal.value if not goal.mask else not (word ^ goal.value) & goal.mask & ~<uint64_t>ASLEEP


cdef class Signals


@cython.final
cdef class Switchboard:
    cdef Services services
    cdef dict windows  # by id, their Signals by number
    cdef object tell, on_review, on_count

    cdef Signals find(self, object id, object number)
    cdef int count_on(self, int pe, object id, Py_ssize_t number, Py_ssize_t word) except -1


@cython.final
cdef class Signals:
    cdef Region words
    cdef Scheduler scheduler
    cdef Switchboard board
    cdef object id, number
    cdef object pes  # of the window
    cdef dict sleepers

    cdef bint spin(self, Py_ssize_t word, Goal goal) noexcept
    cdef bint sleep(self, Py_ssize_t word, Goal goal, object awaited, double patience=*) except -1
    cdef int ring(self, Py_ssize_t word) except -1
    cdef uint64_t arm(self, Py_ssize_t word) except? 0xBAD
    cdef int review(self) except -1
    cdef int keep(self, object word, list sleepers) except -1
    cdef list rouse(self, list sleepers, uint64_t seen)

    cdef inline int announce(self, Py_ssize_t word, uint64_t step) except -1:
        """Add to a word, and wake those who wait on it."""
        return self.ring(word) if self.words.update(word, SUM, step) & ASLEEP else 0
