from libc.stdint cimport int64_t, uint64_t

from charmlike.runtime.platform.cpu cimport load_relaxed, store_relaxed
from charmlike.runtime.platform.threads cimport nanoseconds
from charmlike.runtime.transport.heap cimport LINE, UNIT, Block, Heap


cdef enum:
    HEADROOM = 8  # before a batch, for the wire's own use
    LARGEST_BATCH = UNIT - LINE - HEADROOM


cdef enum Standing:
    REACHABLE
    ENDED     # in good order
    LOST
    REPORTED  # lost, and the program has been told


cdef struct Account:
    # What was sent to one PE, in bytes that it may have to hold.
    uint64_t sent
    uint64_t asked  # as far as a receipt has been asked for
    uint64_t confirmed
    int64_t sent_at
    int64_t lost_at
    Standing standing


cdef struct Frame:
    int source
    char* data
    size_t size


cdef class Wire:
    cdef Heap heap
    cdef readonly int pe
    cdef readonly int pes
    cdef size_t piece    # the most that one frame carries of a large buffer
    cdef size_t window
    cdef Account* accounts
    cdef int arrival_fd  # readable when `take` may find something; -1 if it has to be polled
    cdef int chore_fd    # the same for `attend`
    cdef uint64_t unfinished  # frames that leave only if `collect` is called
    cdef uint64_t losses      # PEs whose standing is LOST
    cdef uint64_t moved_at
    cdef bint expecting

    # The outbox's lock is held for these.
    cdef bint offer(self, int pe, Block* block, char* data, size_t size, bint bulk) noexcept nogil
    cdef bint settle(self, int pe) noexcept nogil
    cdef void lose(self, int pe) noexcept nogil
    cdef size_t cost(self, size_t size) noexcept nogil
    cdef void put(self, int pe, Block* block, char* data, size_t size, bint bulk, bint receipt) noexcept nogil
    cdef void collect(self) noexcept nogil
    cdef void attend(self) noexcept nogil

    # These belong to the PE's own thread.
    cdef bint take(self, Frame* frame) noexcept nogil
    cdef void expect(self, int source, char* target, size_t size) noexcept nogil
    cdef void stop_receiving(self) noexcept nogil

    cdef inline void note_movement(self) noexcept nogil:
        store_relaxed(&self.moved_at, nanoseconds())

    cdef inline int64_t still_for(self, int64_t now) noexcept nogil:
        return now - <int64_t>load_relaxed(&self.moved_at)


cdef void* c_function(object module, str name) except NULL


cdef inline int64_t pause_after(int64_t waited, int64_t shortest, int64_t longest) noexcept nogil:
    """How long to leave something that has to be polled: little beside the time that it has taken already."""
    return max(shortest, min(waited // 16, longest))
