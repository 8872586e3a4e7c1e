cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from charmlike.pool.claims cimport Claims
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.profile.recorder cimport Recorder
from charmlike.runtime.scheduler.message cimport FLAG_A, FLAG_B, Header, Message, Post
from charmlike.runtime.transport.heap cimport Block, Heap


# A message of the pool is a batch on offer to this host's PEs, unless it has one of these flags.
cdef enum:
    FOR_HOST = FLAG_A  # a batch from another host, for the receiver to offer
    RESULTS = FLAG_B


cdef enum Shape:
    MAP     # one function, and an argument for each task
    SUBMIT  # a function and an argument for each
    SINGLE  # one task with several arguments; the reply goes to a future, if there is one


cdef struct Plan:
    uint64_t slab    # where the block with the claims is in the heap
    uint64_t claims  # and where they are
    uint64_t reply
    uint64_t count
    uint64_t chunksize
    uint32_t seats
    uint32_t depth   # of nested maps
    uint32_t shape
    uint32_t prompt  # whether each result is awaited by itself


@cython.final
cdef class Function:
    cdef object call
    cdef str name
    cdef uint32_t activity
    cdef bint is_coro


@cython.final
cdef class Functions:
    cdef Recorder recorder
    cdef dict by_name

    cdef object reference(self, object function)
    cdef Function resolve(self, object reference)


@cython.final
cdef class Draft:
    cdef Writer writer
    cdef readonly Py_ssize_t count


@cython.final
cdef class Publisher:
    cdef Post post
    cdef Heap heap
    cdef Functions functions
    cdef tuple neighbours
    cdef Block* slab
    cdef size_t slab_used

    cdef Writer write(self, Plan plan, object function, list items, Py_ssize_t start)
    cdef int send(self, Writer writer, int pe) except -1
    cdef int offer(self, Writer writer) except -1


@cython.final
cdef class Batch:
    cdef Message message
    cdef Plan plan
    cdef Claims* claims
    cdef int64_t seat
    cdef Functions functions
    cdef Function only
    cdef dict several

    cdef int64_t next_chunk(self) noexcept
    cdef Function function(self, uint64_t index)
    cdef object argument(self, uint64_t index)


cdef Batch open_batch(Message message, Functions functions)


cdef inline Plan* plan_of(Writer writer) noexcept:
    return <Plan*>(writer.start + sizeof(Header))
