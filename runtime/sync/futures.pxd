cimport cython
from libc.stdint cimport uint8_t, uint64_t

from charmlike.runtime.scheduler.message cimport FLAG_A, FLAG_B, Ledger, Loan, Message, Post
from charmlike.runtime.scheduler.scheduler cimport Scheduler
from charmlike.runtime.table cimport IdTable


cdef enum:
    ENDS_LOAN = FLAG_A  # the future was kept alive for this value
    OUTCOME = FLAG_B    # the owner's answer to a copy that asked


cdef class Future


@cython.final
cdef class Futures(Ledger):
    cdef Scheduler scheduler
    cdef Post post
    cdef IdTable table
    cdef dict unreturned
    cdef readonly dict unread

    cdef Future create(self)
    cdef Future find(self, uint64_t id, int lender)
    cdef int owe(self, int lender, uint64_t id) except -1
    cdef int send(self, uint64_t id, object value, uint8_t flags) except -1
    cdef int receive(self, Message message) except -1


cdef class Future(Loan):
    cdef Futures futures
    cdef Py_ssize_t missing  # values; a copy on another PE lacks just the outcome
    cdef int lender
    cdef bint is_copy
    cdef bint subscribed
    cdef bint several
    cdef bint was_read
    cdef bint in_broadcast
    cdef object value
    cdef object error
    cdef object unread
    cdef object waiters
    cdef object origin
    cdef dict __dict__
    cdef object __weakref__

    cdef bint is_unread(self) except -1
    cdef int register(self) except -1
    cdef void take_back(self) noexcept
    cdef int deliver(self, object value) except -1
    cdef int conclude(self) except -1
    cdef int finish(self) except -1
    cdef int subscribe(self) except -1
    cdef int wait(self, object timeout) except -1


@cython.final
cdef class Gathering(Future):
    cdef bint with_results
