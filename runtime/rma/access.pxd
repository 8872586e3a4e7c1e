cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from charmlike.runtime.rma.atomics cimport Number, Op
from charmlike.runtime.rma.link cimport Link
from charmlike.runtime.rma.meter cimport Meter
from charmlike.runtime.rma.part cimport Part
from charmlike.runtime.rma.region cimport Region


@cython.final
cdef class Access:
    cdef object site
    cdef Link link
    cdef Meter meter
    cdef list numbered
    cdef dict by_target
    cdef object dtype
    cdef object scalar_type
    cdef Number number
    cdef object general
    cdef object ndarray

    cdef Part find(self, object target)
    cdef Region region(self, Part part, object offset, Py_ssize_t* at)
    cdef bint encode(self, object value, uint64_t* bits) except -1
    cdef uint64_t bits_of(self, object value) except? 0xBAD
    cdef object array_of(self, uint64_t bits)
    cdef object decode(self, uint64_t bits)
    cdef Op checked(self, object op, bint whole) except -1
    cdef int copy(self, char* into, char* source, size_t size) except -1
    cdef bint copy_slice(self, Region region, object offset, object array, bint inward) except -1
    cdef int copy_by_link(self, Region region, Py_ssize_t at, tuple strides, array, size_t size, bint inward) except -1
    cdef int put(self, object data, Part part, object offset) except -1
    cdef int get(self, object out, Part part, object offset, object future) except -1
    cdef int accumulate(self, object data, Part part, object offset, object op) except -1
    cdef int update_packed(self, Region region, Py_ssize_t at, Py_ssize_t count, Op op, char* new, char* old) except -1
    cdef int get_accumulate(self, object data, object out, Part part, object offset, object op, object future) except -1
    cdef object fetch_and_op(self, object value, Part part, object offset, object op)
    cdef object compare_and_swap(self, object value, object expected, Part part, object offset)
    cdef inline object fetch(self, Part part, object offset, Op op, uint64_t bits, uint64_t* expected)
    cdef int finish(self, Part part, list steps, object future, object result) except -1
