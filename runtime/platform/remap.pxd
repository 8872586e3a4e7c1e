# Putting other pages behind addresses that are in use, which takes Linux-only calls.

from libc.stdint cimport uint8_t
from libc.string cimport memcmp, memcpy
from posix.fcntl cimport O_CLOEXEC
from posix.mman cimport mremap
from posix.uio cimport iovec
from posix.unistd cimport close, read

from charmlike.runtime.platform.linux cimport MREMAP_MAYMOVE, SYS_mremap, move_pages, syscall
from charmlike.runtime.platform.widths cimport swap_sized_if


cdef extern from "<fcntl.h>" nogil:
    ssize_t vmsplice(int fd, iovec* pieces, size_t count, unsigned int flags)

cdef extern from "<unistd.h>" nogil:
    int pipe2(int* ends, int flags)
    int getpagesize()

cdef enum:
    LARGEST_PAGE = 65536


cdef inline void tell_hooks(char* start, size_t size) noexcept nogil:
    """It changes nothing, but an MPI that hooks it forgets having registered the old pages with a network card."""
    mremap(start, size, size, 0)


cdef inline void* alias_pages(void* start, size_t size) noexcept nogil:
    """A second mapping of shared pages. Like `move_pages`, it goes past an MPI's hook."""
    return <void*>syscall(SYS_mremap, start, <size_t>0, size, MREMAP_MAYMOVE)


cdef inline bint replace_pages(char* start, size_t size, char* others) noexcept nogil:
    """Copy the contents into other pages, and move those to the same addresses."""
    memcpy(others, start, size)
    return move_pages(others, start, size)


cdef inline bint replace_busy_page(char* start, char* other) noexcept nogil:
    """The same for one page that other threads may be writing to.

    A pipe holds on to the old page, so what is written there between the copy and the move can be carried over.
    """
    cdef uint8_t copied[LARGEST_PAGE]
    cdef uint8_t final[LARGEST_PAGE]
    cdef ssize_t at, size = getpagesize()
    cdef int ends[2]
    cdef iovec page = iovec(start, size)
    if pipe2(ends, O_CLOEXEC):
        return False
    cdef bint held = vmsplice(ends[1], &page, 1, 0) == size
    other[0] = 0  # its fault would otherwise come between the copy and the move
    memcpy(copied, start, size)
    memcpy(other, copied, size)
    cdef bint moved = move_pages(other, start, size)
    if moved and held and read(ends[0], final, size) == size and memcmp(copied, final, size):
        for at in range(size):
            if final[at] != copied[at]:
                swap_sized_if(start + at, 1, final[at], copied[at])
    close(ends[0])
    close(ends[1])
    return moved
