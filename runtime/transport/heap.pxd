cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy


cdef enum:
    LINE = 64
    UNIT_BITS = 16
    UNIT = 1 << UNIT_BITS  # blocks are multiples of this, which is a whole number of pages on any processor
    CLASSES = 40
    FITS_IN_CACHE = 32 << 20
    PIECE = 64 << 10


cdef struct Block:
    uint64_t holders
    uint64_t size      # of the contents
    uint64_t touched   # how much of it has pages
    uint64_t freed_in  # the heap's epoch
    uint32_t size_class


cdef struct FreeStacks:
    uint64_t warm
    uint64_t cold  # blocks whose pages went back to the system
    char padding[2 * LINE - 16]


cdef struct HeapHeader:
    uint64_t top
    uint64_t committed
    char padding[2 * LINE - 16]
    uint64_t epoch
    char more_padding[2 * LINE - 8]
    FreeStacks stacks[CLASSES]


cdef inline char* contents(Block* block) noexcept nogil:
    return <char*>block + LINE


cdef inline void copy_bulk(char* target, const char* source, size_t size) noexcept nogil:
    """In pieces this small, the C library writes whole lines without fetching them from their last reader."""
    while PIECE < size <= FITS_IN_CACHE:
        memcpy(target, source, PIECE)
        target, source, size = target + PIECE, source + PIECE, size - PIECE
    memcpy(target, source, size)


@cython.final
cdef class Heap:
    cdef char* base
    cdef size_t span
    cdef HeapHeader* header
    cdef uint64_t* links
    cdef char* front
    cdef size_t first_segment
    cdef size_t first_free
    cdef readonly size_t limit
    cdef size_t quota
    cdef readonly size_t kept_bytes
    cdef Block* last_freed[CLASSES]
    cdef dict kept
    cdef dict copies
    cdef bint detached
    cdef bint overdraws  # set around sends that must not be left half done
    cdef object __weakref__

    cdef Block* allocate(self, size_t size) except NULL
    cdef Block* allocate_segment(self) except NULL
    cdef void release(self, Block* block) noexcept
    cdef void release_without_gil(self, Block* block) noexcept nogil
    cdef void share_last_freed(self) noexcept
    cdef void release_segment(self, Block* segment) noexcept
    cdef bint keep(self, Block* block) except -1
    cdef void give_back(self, Block* block) noexcept
    cdef Block* take(self, uint32_t size_class, size_t size) except NULL
    cdef Block* pop(self, uint64_t* stack) noexcept
    cdef void push(self, uint64_t* stack, Block* block) noexcept nogil
    cdef int discard_older_than(self, uint64_t epoch) except -1
    cdef int check_room(self) except -1
    cdef int refuse(self, size_t size) except -1
    cpdef trim(self)
