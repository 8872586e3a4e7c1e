# The runtime's Linux-only system calls.

from libc.stdint cimport uint32_t, uint64_t
from posix.mman cimport MADV_DONTDUMP, MADV_REMOVE, madvise
from posix.time cimport timespec


cdef extern from "<sys/syscall.h>" nogil:
    long SYS_futex, SYS_mremap

cdef extern from "<unistd.h>" nogil:
    long syscall(long number, ...)

cdef extern from "<sys/mman.h>":
    enum:
        MREMAP_FIXED, MREMAP_MAYMOVE

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef enum:
    FUTEX_WAIT = 0
    FUTEX_WAKE = 1
    MADV_POPULATE_WRITE = 23


cdef inline void futex_wait(uint64_t* word, uint64_t value, double seconds) noexcept nogil:
    """Sleep while the word's low half equals the value's. Both of our processors are little-endian."""
    cdef timespec limit
    limit.tv_sec = <long>seconds
    limit.tv_nsec = <long>((seconds - limit.tv_sec) * 1e9)
    syscall(SYS_futex, word, FUTEX_WAIT, <uint32_t>value, &limit, NULL, 0)


cdef inline void futex_wake(uint64_t* word) noexcept nogil:
    syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0)


cdef inline void populate_pages(void* start, size_t size) noexcept nogil:
    """One call in place of a fault for each page. Before Linux 5.14 it fails, and the faults do the work."""
    madvise(start, size, MADV_POPULATE_WRITE)


cdef inline void discard_pages(void* start, size_t size) noexcept nogil:
    madvise(start, size, MADV_REMOVE)


cdef inline void omit_from_core_dumps(void* start, size_t size) noexcept nogil:
    madvise(start, size, MADV_DONTDUMP)


cdef inline bint move_pages(void* source, void* target, size_t size) noexcept nogil:
    # UCX, under MPI, replaces the C library's mremap with one that ignores the target.
    return syscall(SYS_mremap, source, size, size, <long>(MREMAP_MAYMOVE | MREMAP_FIXED), target) != -1
