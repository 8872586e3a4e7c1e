from libc.stdint cimport uint64_t

from charmlike.runtime.transport.base cimport Packet, Transport
from charmlike.runtime.transport.heap cimport LINE, Block


cdef enum:
    # In the tail, so that the claim itself tells a sender whether to wake the receiver, with no fence of its own.
    ASLEEP = 1


cdef struct Inbox:
    # Apart, and two lines each, since processors fetch lines in pairs.
    uint64_t tail
    char padding[2 * LINE - 8]
    uint64_t alerted
    char more_padding[2 * LINE - 8]


cdef class ShmTransport(Transport):
    cdef char* base
    cdef Inbox* inboxes
    cdef int* inbox_of  # by PE; -1 for a PE of another host
    cdef int mine
    cdef uint64_t head
    cdef uint64_t swept
    cdef list passed
    cdef Block* spare_segment

    cdef int enqueue(self, Packet packet, int inbox, int source) except -1
    cdef void wait(self, double seconds) noexcept nogil
    cdef void falling_asleep(self) noexcept nogil
