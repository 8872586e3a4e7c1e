cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.profile.recorder cimport Recorder
from charmlike.runtime.scheduler.message cimport Ledger, Message, Post
from charmlike.runtime.scheduler.tasks cimport ReadyQueue, Task
from charmlike.runtime.transport.base cimport Transport


cdef class Handler:
    cdef int handle(self, Message message) except -1


@cython.final
cdef class Mailbox:
    cdef Transport transport
    cdef Recorder recorder
    cdef Ledger ledger
    cdef Post post
    cdef list handlers
    cdef Message incoming
    cdef ReadyQueue ready
    cdef Task express  # a call from this PE to itself that stands for the next message, and was never encoded
    cdef bint sorting  # whether anything may come before the transport's next message
    cdef object parked
    cdef list ranked
    cdef dict stalled
    cdef uint64_t serial
    cdef readonly uint64_t handled  # not counting quiet messages

    cdef int register(self, int kind, Handler handler) except -1
    cdef int deliver_one(self) except -1
    cdef int deliver_express(self) except -1
    cdef int deliver_sorted(self) except -1
    cdef int dispatch(self, Message message) except -1
    cdef int park(self, Message message) except -1
    cdef int stall(self, Message message) except -1
    cdef int unstall(self) except -1
    cpdef int drain(self) except -1
    cpdef int replay(self, messages) except -1
    cdef Message find(self, int kind, uint64_t target)
    cpdef int wait(self) except -1
    cdef Message new_message(self)

    cdef inline bint is_empty(self) noexcept:
        return self.express is None and not self.sorting and self.transport.is_empty()
