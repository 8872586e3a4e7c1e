cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.reductions.reducers cimport Combiner
from charmlike.runtime.scheduler.message cimport Message, Post
from charmlike.runtime.table cimport IdTable


cdef enum Step:
    UP      # a subtree's total
    SHARE   # to the root's last child, the total of everybody else
    DOWN    # an allreduce's result
    LEAVE   # a subtree has no members from this reduction on
    JOIN    # a section has begun to reduce


@cython.final
@cython.no_gc
cdef class Round:
    cdef uint64_t number
    cdef Combiner reducer
    cdef object callback
    cdef bint for_everyone
    cdef object total
    cdef Py_ssize_t folded  # seats, and after them children, whose turn is past
    cdef dict out_of_turn
    cdef object share
    cdef bint shared
    cdef object waiter
    cdef list more_waiters

    cdef int agree(self, Combiner reducer, object callback, bint for_everyone) except -1
    cdef int fold(self, object value) except -1


@cython.final
cdef class Team:
    cdef Post post
    cdef readonly uint64_t id
    cdef readonly object owner
    cdef readonly list parts
    cdef readonly int parent
    cdef readonly list children
    cdef list left_at
    cdef IdTable ranks  # by collection and slot
    cdef Py_ssize_t seats
    cdef Py_ssize_t present
    cdef uint64_t* counts
    cdef readonly IdTable rounds
    cdef uint64_t current  # the oldest reduction that this PE has not passed on
    cdef bint has_left
    cdef public object on_end

    cpdef Py_ssize_t rank_of(self, uint64_t collection_id, uint64_t slot) except -2
    cdef Round round(self, uint64_t number)
    cdef int contribute(self, Py_ssize_t rank, object value, Combiner reducer, object callback, bint waits) except -1
    cpdef int vacate(self, Py_ssize_t rank) except -1
    cdef int receive(self, Message message) except -1
    cpdef int advance(self, bint in_method) except -1
    cdef bint fold_what_came(self, Round round) except -1
    cdef int pass_on(self, Round round, bint in_method) except -1
    cdef int spread(self, Round round, object total, bint in_method) except -1
    cdef int announce(self, Round round, object result, bint in_method) except -1
    cdef int send(self, pes, Step step, Round round, object value) except -1
