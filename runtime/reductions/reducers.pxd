cimport cython

from charmlike.runtime.codec.codec cimport Codec
from charmlike.runtime.codec.writer cimport Encodable


cdef enum Operation:
    NOP
    SUM
    PRODUCT
    MAX
    MIN
    LOGICAL_AND
    LOGICAL_OR
    LOGICAL_XOR
    GATHER
    CUSTOM


@cython.final
cdef class Combiner(Encodable):
    cdef Operation operation
    cdef readonly str name
    cdef object function
    cdef object pre
    cdef object post

    cdef object capture(self, object data, Codec codec)
    cdef object capture_numbers(self, object data, Codec codec)
    cdef object combine(self, object total, object more)
    cdef object combine_arrays(self, object total, object more)
    cdef object condense(self, object total)
    cdef object finish(self, object total)
    cdef int check_shapes(self, object total, object more) except -1


cdef Combiner as_combiner(object reducer)
