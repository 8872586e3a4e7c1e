"""A batch of tasks: one message that every PE of a host reads in place, decoding only the tasks that it claims.

After the header come the plan, a table of where each task's argument and function start, and those values.
"""

cimport cython
from libc.string cimport memcpy

from charmlike.pool.claims cimport NOTHING, claims_size, open_claims, take_chunk, take_seat
from charmlike.runtime.codec.definitions cimport look_up, portable_name
from charmlike.runtime.platform.cpu cimport fetch_add
from charmlike.runtime.scheduler.message cimport POOL, header_of
from charmlike.runtime.transport.base cimport offset_of, reserve
from charmlike.runtime.transport.heap cimport LINE, UNIT, contents

from functools import partial
from types import BuiltinFunctionType, FunctionType

from charmlike.runtime.chares.marks import is_coro
from charmlike.runtime.errors import ArgumentError

cdef enum:
    TABLE = sizeof(Header) + sizeof(Plan)
    FULL = 64 << 20  # bytes at which a batch ends, once it has a few chunks for each seat
    CHUNKS_PER_SEAT = 2
    BLOCK_COST = UNIT // 4


@cython.final
cdef class Function:
    """A task's function, and how it is run."""

    def __cinit__(self, function, Recorder recorder):
        self.call = function
        self.name = name_of(function)
        self.activity = recorder.activity(self.name)
        while isinstance(function, partial) and not is_coro(function):
            function = function.func
        self.is_coro = is_coro(function) or is_coro(type(function).__call__)


cpdef str name_of(function):
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__qualname__", None) or type(function).__qualname__).rpartition("<locals>.")[2]


@cython.final
cdef class Functions:
    """A function's reference, in a batch, is its name if it has one on every PE, or else the function."""

    def __cinit__(self, Recorder recorder):
        self.recorder = recorder
        self.by_name = {}

    cdef object reference(self, object function):
        if not callable(function):
            raise ArgumentError(f"the pool needs a function to call, not {function!r:.80}")
        if type(function) is not FunctionType and type(function) is not BuiltinFunctionType:
            return function
        return portable_name(function) or function

    cdef Function resolve(self, object reference):
        if type(reference) is not str:
            return Function(reference, self.recorder)
        call = look_up(reference)
        cdef Function function = self.by_name.get(reference)
        if function is None or function.call is not call:
            function = self.by_name[reference] = Function(call, self.recorder)
        return function


@cython.final
cdef class Draft:
    """A batch of `count` tasks that is written but not sent."""


cdef inline size_t entry_of(Plan* plan, uint64_t index) noexcept:
    """Where the table has a task's argument. If each has its own function, that is in the next word."""
    return TABLE + index * (16 if plan.shape == SUBMIT else 8)


cdef inline uint64_t word_at(char* place) noexcept:
    cdef uint64_t word
    memcpy(&word, place, 8)
    return word


@cython.final
cdef class Publisher:
    def __cinit__(self, Post post, Functions functions, tuple neighbours):
        self.post = post
        self.heap = post.transport.heap
        self.functions = functions
        self.neighbours = neighbours

    cdef Writer write(self, Plan plan, object function, list items, Py_ssize_t start):
        """As many of `plan.count` items as fit."""
        cdef Writer writer = self.post.compose(POOL, 0, 0)
        cdef uint64_t index, count = plan.count, fewest = plan.seats * plan.chunksize * CHUNKS_PER_SEAT
        cdef dict written = {} if plan.shape == SUBMIT else None
        cdef uint64_t places[2]
        reserve(writer, entry_of(&plan, count) - sizeof(Header))
        header_of(writer).slot = writer.cursor - writer.start
        if plan.shape != SUBMIT:
            writer.write_value(self.functions.reference(function))
        for index in range(count):
            with cython.boundscheck(True):  # it may be the caller's own list, which pickling or a thread can change
                item = items[start + index]
            if plan.shape == SUBMIT:
                function, item = item
                if id(function) not in written:
                    written[id(function)] = writer.cursor - writer.start
                    writer.write_value(self.functions.reference(function))
                places[1] = written[id(function)]
            places[0] = writer.cursor - writer.start
            memcpy(writer.start + entry_of(&plan, index), places, 16 if plan.shape == SUBMIT else 8)
            writer.write_value(item)
            if (
                places[0] - header_of(writer).slot + writer.attached_bytes + BLOCK_COST * writer.block_count > FULL
                and index + 1 >= fewest
                and (index + 1) % plan.chunksize == 0
            ):
                plan.count = index + 1
                break
        plan_of(writer)[0] = plan
        return writer

    cdef int send(self, Writer writer, int pe) except -1:
        """Offer a batch on the host of that PE."""
        if pe in self.neighbours:
            return self.offer(writer)
        header_of(writer).flags |= FOR_HOST
        return self.post.send(writer, pe)

    cdef int offer(self, Writer writer) except -1:
        cdef Plan* plan = plan_of(writer)
        cdef uint64_t chunks = (plan.count + plan.chunksize - 1) // plan.chunksize
        plan.seats = min(plan.seats, chunks)
        cdef size_t size = claims_size(plan.seats)
        cdef Block* slab
        # A block is too large to spend on one task, so many batches keep their claims in one. Each receiver holds it.
        if self.slab == NULL or self.slab_used + size > self.slab.size:
            slab = self.heap.allocate(max(size, <size_t>(UNIT - LINE)))
            if self.slab != NULL:
                self.heap.release(self.slab)
            self.slab, self.slab_used = slab, 0
        plan.slab = offset_of(self.heap, self.slab)
        plan.claims = contents(self.slab) + self.slab_used - self.heap.base
        self.slab_used += size
        fetch_add(&self.slab.holders, len(self.neighbours))
        open_claims(<Claims*>(self.heap.base + plan.claims), plan.seats, chunks)
        header_of(writer).flags &= ~FOR_HOST
        return self.post.send_to_each(writer, self.neighbours)


@cython.final
@cython.no_gc
cdef class Batch:
    """A batch as one PE sees it."""

    def __dealloc__(self):
        if self.claims != NULL:
            self.message.heap.release(<Block*>(self.message.heap.base + self.plan.slab))

    cdef int64_t next_chunk(self) noexcept:
        if self.seat == NOTHING:
            self.seat = take_seat(self.claims)
        return self.seat if self.seat == NOTHING else take_chunk(self.claims, self.seat)

    cdef Function function(self, uint64_t index):
        cdef Message message = self.message
        if self.plan.shape != SUBMIT:
            if self.only is None:
                message.cursor = message.start + message.header.slot
                self.only = self.functions.resolve(message.read_value())
            return self.only
        cdef uint64_t place = word_at(message.start + entry_of(&self.plan, index) + 8)
        if place not in self.several:
            message.cursor = message.start + place
            self.several[place] = self.functions.resolve(message.read_value())
        return self.several[place]

    cdef object argument(self, uint64_t index):
        self.message.cursor = self.message.start + word_at(self.message.start + entry_of(&self.plan, index))
        return self.message.read_value()


cdef Batch open_batch(Message message, Functions functions):
    cdef Batch batch = Batch.__new__(Batch)
    memcpy(&batch.plan, message.payload, sizeof(Plan))
    batch.message = message.keep()
    batch.message.may_keep = False  # the other PEs hold its blocks too
    batch.claims = <Claims*>(message.heap.base + batch.plan.claims)
    batch.seat = NOTHING
    batch.functions = functions
    if batch.plan.shape == SUBMIT:
        batch.several = {}
    return batch
