from libc.stdint cimport uint64_t

from charmlike.runtime.transport.heap cimport Block, Heap


cdef enum:
    INLINE_LIMIT = 8184  # a longer packet lives in a block
    PE_BITS = 20
    PE_MASK = (1 << PE_BITS) - 1


cdef class Packet:
    cdef Heap heap
    cdef char* start
    cdef char* cursor
    cdef char* limit
    cdef char* inline_buffer
    cdef Block* body
    cdef Block** blocks
    cdef size_t block_count
    cdef size_t block_capacity
    cdef size_t attached_bytes
    cdef size_t unsent  # holds on the blocks that no receiver has been given yet

    cdef int grow(self, size_t size) except -1
    cdef Block* attach(self, size_t size) except NULL
    cdef void drop_blocks(self, size_t kept) noexcept
    cdef int seal(self, size_t receivers) except -1
    cdef void clear(self) noexcept


cdef inline char* reserve(Packet packet, size_t size) except NULL:
    """Append `size` bytes for the caller to fill. They may move at the next call."""
    if size > <size_t>(packet.limit - packet.cursor):
        packet.grow(size)
    packet.cursor += size
    return packet.cursor - size


cdef Packet packet_of(Heap heap, frames)


cdef class Envelope:
    cdef Heap heap
    cdef readonly int source
    cdef char* start
    cdef char* end  # the blocks' offsets follow
    cdef size_t block_count
    cdef Block* body
    cdef char* own_copy

    cdef Block* block(self, size_t number) noexcept
    cdef int move_to(self, Envelope other) except -1
    cdef void release(self) noexcept


cdef class Transport:
    cdef readonly Heap heap
    cdef readonly int pe
    cdef readonly int pes

    cdef int send(self, Packet packet, int pe) except -1
    cdef int receive(self, Envelope envelope) except -1
    cdef bint pending(self) noexcept nogil
    cdef bint is_empty(self) noexcept
    cpdef int recycle(self, bint idle) except -1
    cpdef int sleep(self, double seconds) except -1
    cpdef int alert(self, int pe) except -1
    cpdef bint alerted(self) noexcept


cdef inline uint64_t offset_of(Heap heap, Block* block) noexcept:
    return <char*>block - heap.base
