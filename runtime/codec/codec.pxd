cimport cython
from cpython.list cimport PyList_GET_SIZE
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT

from charmlike.runtime.codec.reader cimport Decoder
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.transport.heap cimport Heap


@cython.final
cdef class Codec:
    cdef Heap heap
    cdef list decoders
    cdef Writer usual

    cdef inline Writer writer(self):
        """An empty writer. The usual one may be in use, as pickling runs user code, which may send."""
        if _Py_REFCNT(<PyObject*>self.usual) > 1:
            return Writer(self.heap)
        if self.usual.cursor != self.usual.inline_buffer:  # its last use failed
            self.recycle(self.usual)
        return self.usual

    cdef inline int recycle(self, Writer writer) except -1:
        writer.clear()
        if PyList_GET_SIZE(writer.loans):
            writer.loans = []
        return 0

    cdef int register(self, int tag, Decoder decoder) except -1
    cpdef object capture(self, object value)


cdef inline bint is_atom(object value) noexcept:
    cdef type kind = type(value)
    return kind is int or kind is float or value is None or kind is bool or kind is str or kind is bytes
