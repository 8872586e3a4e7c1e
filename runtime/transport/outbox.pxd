cimport cython
from libc.stdint cimport int64_t, uint64_t

from charmlike.runtime.platform.cpu cimport load_relaxed
from charmlike.runtime.platform.threads cimport pthread_mutex_t
from charmlike.runtime.transport.base cimport Packet
from charmlike.runtime.transport.heap cimport Block, Heap
from charmlike.runtime.transport.wire cimport Wire


cdef enum:
    # A packet travels as a record for its bytes and one for each block. A record starts with a word: flags and a size.
    WORD = 8
    MORE = 1   # another block of the same packet follows
    ALERT = 2  # not a packet
    FLAG_BITS = 8
    LARGEST_IN_BATCH = 32 << 10  # with more, the record ends its batch, and the contents follow in frames of their own


cdef struct Parcel:
    Parcel* next
    Block* block
    char* data
    size_t size
    size_t room  # left in a batch
    bint bulk


cdef struct Chain:
    Parcel* first
    Parcel* last


cdef struct Queue:
    Chain chain
    bint listed
    uint64_t turn  # of the last send


@cython.final
cdef class Outbox:
    cdef Heap heap
    cdef Wire wire
    cdef pthread_mutex_t lock
    cdef Queue* queues
    cdef int* waiting  # the PEs whose queues are listed
    cdef uint64_t waiting_count
    cdef uint64_t turn     # counts the times that the PE ran out of work
    cdef int64_t left_at   # when a send last left something for later
    cdef int64_t pushed_at  # when the PE last saw to that itself
    cdef int bell
    cdef bint courier_resting

    cdef int send(self, Packet packet, int pe) except -1
    cdef int write(self, Chain* chain, Packet packet, bint streaming) except -1
    cdef int add(self, Chain* chain, Block* block, char* data, size_t size, int flags, bint streaming) except -1
    cdef void discard(self, Chain* chain) noexcept nogil
    cdef void drop_first(self, Chain* chain) noexcept nogil
    cdef void push(self, int pe, bint everything) noexcept nogil
    cdef void push_all(self) noexcept nogil
    cdef void flush(self) noexcept nogil
    cdef bint settle(self, bint give_up) noexcept nogil

    cdef inline bint has_work(self) noexcept nogil:
        return load_relaxed(&self.waiting_count) or load_relaxed(&self.wire.unfinished)
