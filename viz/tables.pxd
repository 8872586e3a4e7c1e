cimport cython
from libc.stdint cimport int64_t, uint32_t


cdef enum:
    MAX_COLUMNS = 8


@cython.final
cdef class Accumulator:
    cdef bytes rules
    cdef Py_ssize_t columns, keys, count, capacity
    cdef int64_t* rows
    cdef uint32_t* index

    cdef int add(self, const int64_t* row) except -1
    cdef int put(self, int64_t a, int64_t b, int64_t c, int64_t d=*, int64_t e=*, int64_t f=*) except -1
    cdef uint32_t* find(self, const int64_t* row) noexcept
    cdef int grow(self) except -1
