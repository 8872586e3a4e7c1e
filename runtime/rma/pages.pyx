"""Pages of the host's window file in this process: mapped anew, or put behind memory that is already in use.

A forked child gets private pages in their place before any of its own code runs.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport EINTR, errno
from libc.stdint cimport uint64_t
from libc.stdlib cimport abort, calloc, free
from posix.fcntl cimport O_CLOEXEC
from posix.mman cimport (
    MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap,
)
from posix.unistd cimport close, read, write

from charmlike.runtime.platform.cpu cimport fetch_add
from charmlike.runtime.platform.linux cimport discard_pages, populate_pages
from charmlike.runtime.platform.remap cimport (
    alias_pages, getpagesize, pipe2, replace_busy_page, replace_pages, tell_hooks,
)


cdef extern from "<pthread.h>":
    int pthread_atfork(void (*before)() noexcept nogil, void (*parent)() noexcept nogil, void (*child)() noexcept nogil)

cdef struct Span:
    Span* previous
    Span* following
    char* start
    size_t size
    size_t own  # so many of its last bytes are this PE's arrays, which a child must see as they were at the fork
    size_t offset
    int fd

cdef Span spans
spans.previous = spans.following = &spans
cdef bint in_child = False
cdef int copying[2]


cdef char* checked(void* pages) except NULL:
    if pages == MAP_FAILED:
        PyErr_SetFromErrno(OSError)
    return <char*>pages


cdef void* private_pages(size_t size) noexcept nogil:
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)


cdef char* file_pages(int fd, size_t offset, size_t size) except NULL:
    return checked(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset))


cdef Span* new_span(int fd, size_t offset, size_t size, size_t own) except NULL:
    cdef Span* span = <Span*>calloc(1, sizeof(Span))
    if span == NULL:
        raise MemoryError
    span.fd, span.offset, span.size, span.own = fd, offset, size, own
    return span


cdef void enlist(Span* span, char* start) noexcept:
    span.start, span.previous, span.following = start, &spans, spans.following
    spans.following.previous = span
    spans.following = span


cdef void delist(Span* span) noexcept:
    if span.previous != NULL:
        span.previous.following = span.following
        span.following.previous = span.previous
        span.previous = NULL


cdef int replace(char* start, size_t size, char* others) except -1:
    if not (replace_busy_page(start, others) if size == <size_t>getpagesize() else replace_pages(start, size, others)):
        PyErr_SetFromErrno(OSError)
    tell_hooks(start, size)
    return 0


@cython.final
cdef class Mapping:
    """A buffer over whole pages of the file. With `counted`, its first word counts such mappings, and the last of
    them to go gives the pages back. Its last `own` bytes are this PE's arrays."""

    cdef Span* span
    cdef bint counted
    cdef readonly size_t address
    cdef object __weakref__

    def __cinit__(self, int fd, size_t offset, size_t size, *, bint counted=False, size_t own=0):
        self.span = new_span(fd, offset, size, own)
        enlist(self.span, file_pages(fd, offset, size))
        self.address = <size_t>self.span.start
        self.counted = counted
        if counted:
            fetch_add(<uint64_t*>self.span.start, 1)

    def __dealloc__(self):
        if self.address:
            if self.counted and not in_child and fetch_add(<uint64_t*>self.span.start, -1) == 1:
                discard_pages(self.span.start, self.span.size)
            delist(self.span)
            munmap(self.span.start, self.span.size)
        free(self.span)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.span.start, self.span.size, False, flags)

    def advance(self, size_t word, uint64_t step):
        """Add to one of its words atomically, and return what was there."""
        return fetch_add(<uint64_t*>self.span.start + word, step)

    def make_private(self):
        """Keep the contents, and stop sharing them."""
        replace(self.span.start, self.span.size, checked(private_pages(self.span.size)))
        delist(self.span)


@cython.final
cdef class Overlay:
    """The file's pages behind addresses of this process, until `remove`. `was_shared` says that the pages which
    were there belong to another shared mapping, and must come back."""

    cdef Span* span
    cdef char* displaced

    def __cinit__(self, int fd, size_t offset, size_t address, size_t size, bint was_shared):
        self.span = new_span(fd, offset, size, size)
        if was_shared:
            self.displaced = checked(alias_pages(<char*>address, size))
        cdef char* pages = file_pages(fd, offset, size)
        populate_pages(pages, size)
        replace(<char*>address, size, pages)
        enlist(self.span, <char*>address)

    def __dealloc__(self):
        if self.span != NULL and self.span.previous == NULL:  # pages still in place must be known to every fork
            free(self.span)

    def remove(self):
        cdef char* shared = checked(alias_pages(self.span.start, self.span.size))
        cdef char* pages = self.displaced if self.displaced != NULL else checked(private_pages(self.span.size))
        replace(self.span.start, self.span.size, pages)
        delist(self.span)
        discard_pages(shared, self.span.size)
        munmap(shared, self.span.size)


# An overlay may hold the allocator's own records, which other fork handlers change. So the copies are made by the
# child, after the fork, and the parent waits for them.

cdef void before_fork() noexcept nogil:
    if spans.following == &spans or pipe2(copying, O_CLOEXEC):
        copying[0] = copying[1] = -1


cdef void wait_for_child() noexcept nogil:
    cdef char sign
    if copying[0] >= 0:
        close(copying[1])
        while read(copying[0], &sign, 1) < 0 and errno == EINTR:
            pass
        close(copying[0])


cdef void separate_child() noexcept nogil:
    global in_child
    cdef void* copy
    cdef Span* span
    cdef size_t rest
    cdef int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE
    cdef Span* following = spans.following
    in_child = True
    while following != &spans:
        span, following = following, following.following
        rest = span.size - span.own
        if rest and mmap(span.start, rest, PROT_READ | PROT_WRITE, flags, span.fd, span.offset) == MAP_FAILED:
            abort()
        if span.own:
            copy = private_pages(span.own)
            if copy == MAP_FAILED or not replace_pages(span.start + rest, span.own, <char*>copy):
                abort()
    while spans.following != &spans:  # only now are these records the child's own
        span = spans.following
        spans.following, span.previous = span.following, NULL
    spans.previous = &spans
    if copying[0] >= 0:
        write(copying[1], b"", 1)
        close(copying[0])
        close(copying[1])


pthread_atfork(before_fork, wait_for_child, separate_child)
