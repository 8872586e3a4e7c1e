cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.platform.widths cimport swap_sized_if
from charmlike.runtime.rma.atomics cimport Number, Op, update_element
from charmlike.runtime.rma.link cimport Link, Place


@cython.final
cdef class Region:
    cdef char* data     # NULL on another host
    cdef char* atomic   # the same, but NULL also where atomics must take the link
    cdef uint64_t* seal  # of an attached array on this host: it holds `serial` until that is detached
    cdef uint64_t serial
    cdef readonly Py_ssize_t size
    cdef Number number
    cdef readonly object dtype
    cdef readonly tuple shape
    cdef readonly str name
    cdef readonly object array
    cdef readonly Link link
    cdef readonly Place place

    cdef int refuse(self, object start, Py_ssize_t count) except -1

    cdef inline int check(self, Py_ssize_t start, Py_ssize_t count) except -1:
        return 0 if 0 <= start <= self.size - count else self.refuse(start, count)

    cdef inline uint64_t update(self, Py_ssize_t at, Op op, uint64_t bits) except? 0xBAD:
        if self.atomic != NULL:
            return update_element(self.atomic + at * self.number.size, self.number, op, bits)
        return self.link.update_one(self.place, at, self.dtype, op, bits)

    cdef inline uint64_t swap_if(self, Py_ssize_t at, uint64_t bits, uint64_t expected) except? 0xBAD:
        if self.atomic != NULL:
            return swap_sized_if(self.atomic + at * self.number.size, self.number.size, bits, expected)
        return self.link.swap_if(self.place, at, self.dtype, bits, expected)
