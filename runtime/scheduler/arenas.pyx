"""Keeps for a moment the memory that Python frees, for its small objects and its stacks of frames.

Python gives each empty arena back to the system at once. A PE that receives one long list after another would then
spend more time in page faults than in building the lists.
"""

from libc.stdint cimport uint64_t

from charmlike.runtime.platform.cpu cimport exchange, store_release


cdef extern from "Python.h" nogil:
    ctypedef struct PyObjectArenaAllocator:
        void* ctx
        void* (*alloc)(void* ctx, size_t size) noexcept nogil
        void (*free)(void* ctx, void* arena, size_t size) noexcept nogil
    void PyObject_GetArenaAllocator(PyObjectArenaAllocator* allocator)
    void PyObject_SetArenaAllocator(PyObjectArenaAllocator* allocator)

cdef enum:
    MOST_KEPT = 64 << 20
    SIZE_BITS = 21  # the sizes are powers of two, and an arena's is the largest

cdef struct Shelf:
    void* top  # each arena's first word points to the next
    size_t count
    size_t fewest  # since the last release

cdef PyObjectArenaAllocator system
cdef Shelf shelves[SIZE_BITS]
cdef size_t kept = 0
# Not every caller has the GIL. Whoever finds this set goes to the system, so nobody waits, even after a fork.
cdef uint64_t busy = 0


cdef void reuse_arenas() noexcept:
    cdef PyObjectArenaAllocator ours = PyObjectArenaAllocator(NULL, allocate, free)
    if system.alloc == NULL:
        PyObject_GetArenaAllocator(&system)
        PyObject_SetArenaAllocator(&ours)


cdef void release_unused_arenas() noexcept:
    """Give back those that nobody has needed since the last call."""
    cdef int bits
    if exchange(&busy, 1):
        return
    for bits in range(SIZE_BITS):
        for _ in range(shelves[bits].fewest):
            system.free(system.ctx, take(&shelves[bits], <size_t>1 << bits), <size_t>1 << bits)
        shelves[bits].fewest = shelves[bits].count
    store_release(&busy, 0)


cdef Shelf* shelf_for(size_t size) noexcept nogil:
    cdef int bits
    for bits in range(SIZE_BITS):
        if size == <size_t>1 << bits:
            return &shelves[bits]
    return NULL


cdef void* take(Shelf* shelf, size_t size) noexcept nogil:
    global kept
    cdef void* arena = shelf.top
    if arena != NULL:
        shelf.top = (<void**>arena)[0]
        shelf.count -= 1
        shelf.fewest = min(shelf.fewest, shelf.count)
        kept -= size
    return arena


cdef void* allocate(void* context, size_t size) noexcept nogil:
    cdef Shelf* shelf = shelf_for(size)
    cdef void* arena = NULL
    if shelf != NULL and not exchange(&busy, 1):
        arena = take(shelf, size)
        store_release(&busy, 0)
    return arena if arena != NULL else system.alloc(system.ctx, size)


cdef void free(void* context, void* arena, size_t size) noexcept nogil:
    global kept
    cdef Shelf* shelf = shelf_for(size)
    cdef bint shelved = False
    if shelf != NULL and not exchange(&busy, 1):
        shelved = kept + size <= MOST_KEPT
        if shelved:
            (<void**>arena)[0] = shelf.top
            shelf.top = arena
            shelf.count += 1
            kept += size
        store_release(&busy, 0)
    if not shelved:
        system.free(system.ctx, arena, size)
