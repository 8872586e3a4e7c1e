"""A dynamic MPI window over some PEs, inside one lock_all for all its life.

Operations call the C library that mpi4py has loaded, as the wire does. Their buffers must last until a flush.
"""

cimport cython

from charmlike.runtime.transport.wire cimport c_function

import atexit
from functools import partial
from threading import Thread

import numpy as np
from mpi4py import MPI

from charmlike.runtime.errors import WindowError
from charmlike.runtime.sync.futures import Future

ctypedef int (*Copy)(void*, int, Handle, int, void*, int, Handle, Handle) noexcept nogil
cdef Copy mpi_put = <Copy>c_function(MPI, "MPI_Put"), mpi_get = <Copy>c_function(MPI, "MPI_Get")
ctypedef int (*Accumulate)(void*, int, Handle, int, void*, int, Handle, Handle, Handle) noexcept nogil
cdef Accumulate accumulate = <Accumulate>c_function(MPI, "MPI_Accumulate")
ctypedef int (*Fetch)(void*, int, Handle, void*, int, Handle, int, void*, int, Handle, Handle, Handle) noexcept nogil
cdef Fetch get_accumulate = <Fetch>c_function(MPI, "MPI_Get_accumulate")
ctypedef int (*Swap)(void*, void*, void*, Handle, int, void*, Handle) noexcept nogil
cdef Swap compare_and_swap = <Swap>c_function(MPI, "MPI_Compare_and_swap")
ctypedef int (*Flush)(int, Handle) noexcept nogil
cdef Flush mpi_flush = <Flush>c_function(MPI, "MPI_Win_flush")
cdef Flush mpi_flush_local = <Flush>c_function(MPI, "MPI_Win_flush_local")

cdef enum:
    TAGS = 32749  # a prime below the least upper bound that MPI allows
    MOST_LAYOUTS = 256

cdef dict layouts = {}


cdef inline int checked(int error) except -1:
    if error:
        raise WindowError(f"an operation on a window failed in MPI: {MPI.Get_error_string(error)}")
    return 0


cdef Handle layout(tuple strides, base, Py_ssize_t each) except? 0:
    """The type of elements so spaced, which are `each` of `base`. Making one takes longer than using it."""
    key = strides, base.handle, each
    kind = layouts.get(key)
    if kind is None:
        if len(layouts) == MOST_LAYOUTS:
            forget_layouts()
        kind = base.Create_contiguous(each)
        for extent, step in zip(*map(reversed, strides), strict=True):
            inner, kind = kind, kind.Create_hvector(extent, 1, step * each * base.size)
            inner.Free()
        layouts[key] = kind.Commit()
    return kind.handle


@atexit.register  # MPICH complains of those that are left
def forget_layouts():
    while layouts:
        layouts.popitem()[1].free()


def in_thread(collective):
    """PEs may come to two windows' collectives in different orders, so only the coroutine waits for one."""
    done = Future()
    outcome = []

    def run():
        try:
            outcome.append(collective())
        except Exception as error:
            outcome.append(error)
        done.send()

    thread = Thread(target=run, name="a window's MPI collective", daemon=True)
    thread.start()
    done.get()
    thread.join()
    if isinstance(outcome[0], Exception):
        raise WindowError(f"MPI cannot make or free the window ({outcome[0]}); ++transport zmq needs nothing of it")
    return outcome[0]


def dynamic_window(pes, tag):
    everyone = MPI.COMM_WORLD.Get_group()
    group = everyone.Incl(pes)
    communicator = MPI.COMM_WORLD.Create_group(group, tag)
    try:
        return MPI.Win.Create_dynamic(comm=communicator)
    finally:
        for handle in (communicator, group, everyone):
            handle.Free()


def span_of(buffer):
    memory = buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, np.uint8)
    return (memory.ctypes.data, memory.nbytes) if memory.nbytes else None


@cython.final
cdef class MpiWindow:
    """Each of those PEs makes and frees it in a coroutine. A rank is a position among them."""

    def __init__(self, pes, id):
        self.exposed = {}
        self.window = in_thread(partial(dynamic_window, pes, id % TAGS))
        self.window.Lock_all(MPI.MODE_NOCHECK)
        self.handle = self.window.handle

    def expose(self, buffer):
        if span := span_of(buffer):
            if span not in self.exposed:
                try:
                    self.window.Attach(MPI.buffer.fromaddress(*span))
                except MPI.Exception as error:
                    raise WindowError(f"MPI cannot expose the array: {error}") from None
            self.exposed[span] = self.exposed.get(span, 0) + 1

    def conceal(self, buffer):
        if span := span_of(buffer):
            self.exposed[span] -= 1
            if not self.exposed[span]:
                del self.exposed[span]
                self.window.Detach(MPI.buffer.fromaddress(*span))

    def free(self):
        self.window.Unlock_all()
        in_thread(self.window.Free)

    cdef int put(self, Elements values, int rank, Elements target) except -1:
        return checked(
            mpi_put(values.at, values.count, values.kind, rank, target.at, target.count, target.kind, self.handle)
        )

    cdef int get(self, Elements out, int rank, Elements target) except -1:
        return checked(mpi_get(out.at, out.count, out.kind, rank, target.at, target.count, target.kind, self.handle))

    cdef int update(self, Elements values, void* old, int rank, Elements target, Handle op) except -1:
        cdef int count = values.count
        if old == NULL:
            return checked(
                accumulate(values.at, count, values.kind, rank, target.at, target.count, target.kind, op, self.handle)
            )
        return checked(get_accumulate(
            values.at, count, values.kind, old, count, values.kind,
            rank, target.at, target.count, target.kind, op, self.handle,
        ))

    cdef int swap_if(self, void* value, void* expected, void* old, int rank, Elements target) except -1:
        return checked(compare_and_swap(value, expected, old, target.kind, rank, target.at, self.handle))

    cdef int flush(self, int rank) except -1:
        with nogil:
            error = mpi_flush(rank, self.handle)
        return checked(error)

    cdef int flush_local(self, int rank) except -1:
        with nogil:
            error = mpi_flush_local(rank, self.handle)
        return checked(error)
