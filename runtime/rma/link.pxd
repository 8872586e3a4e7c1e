cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.rma.atomics cimport Op


@cython.final
cdef class Place:
    cdef readonly int pe
    cdef readonly uint64_t record
    cdef readonly uint64_t seal
    cdef readonly size_t address


cdef class Link:
    cdef bint carries_all_atomics  # also those on this host, if its own are not atomic with the processor's
    cdef object services
    cdef object transfers  # the profile's phase
    cdef dict unfinished  # by PE, what is to follow its operations
    cdef bint will_settle
    cdef unsigned long thread

    cpdef put(self, Place place, Py_ssize_t start, tuple strides, values)
    cpdef get(self, Place place, Py_ssize_t start, tuple strides, out)
    cpdef update(self, Place place, Py_ssize_t start, tuple strides, values, Op op, old)
    cpdef uint64_t update_one(self, Place place, Py_ssize_t at, dtype, Op op, uint64_t bits) except? 0xBAD
    cpdef uint64_t swap_if(self, Place place, Py_ssize_t at, dtype, uint64_t bits, uint64_t expected) except? 0xBAD
    cpdef list add_each(self, list additions)
    cpdef complete(self, int pe)
    cpdef check_thread(self)
    cpdef list begun(self, int pe)
    cpdef flush(self, int pe)
    cpdef flush_all(self)
