cimport cython

from charmlike.runtime.codec.reader cimport Reader
from charmlike.runtime.codec.writer cimport Writer


@cython.final
cdef class Items:
    cdef dict names
    cdef dict places
    cdef dict plain

    cdef str name(self, object definition)
    cdef object find(self, str name)
    cdef tuple as_record(self, object value)
    cdef int write(self, Writer writer, object value) except -1
    cdef object read(self, Reader reader)
