cimport cython

from charmlike.runtime.codec.reader cimport Decoder
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.transport.heap cimport Heap


@cython.final
cdef class Codec:
    cdef Heap heap
    cdef list decoders
    cdef Writer free

    cdef inline Writer writer(self):
        """An empty writer. Each use takes its own, as pickling runs user code, which may send."""
        cdef Writer writer = self.free
        if writer is None:
            return Writer(self.heap)
        self.free = writer.next_free
        writer.next_free = None
        return writer

    cdef inline int recycle(self, Writer writer) except -1:
        writer.clear()
        if writer.loans:
            writer.loans = []
        writer.next_free = self.free
        self.free = writer
        return 0

    cdef int register(self, int tag, Decoder decoder) except -1
    cpdef object capture(self, object value)


cdef inline bint is_atom(object value) noexcept:
    cdef type kind = type(value)
    return kind is int or kind is float or value is None or kind is bool or kind is str or kind is bytes
