cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t


cdef struct Entry:
    uint64_t key
    PyObject* value


@cython.final
cdef class IdTable:
    cdef Entry* entries
    cdef size_t mask
    cdef size_t count
    cdef int shift
    cdef uint64_t salt  # differs with the size, or filling a table in another's order would make one long cluster
    cdef bint owning

    cdef inline size_t first_probe(self, uint64_t key) noexcept:
        key = (key ^ self.salt) * 0xD6E8FEB86659FD93ULL
        return ((key ^ key >> 32) * 0x9E3779B97F4A7C15ULL) >> self.shift

    cdef inline size_t position(self, uint64_t key) noexcept:
        cdef size_t at = self.first_probe(key)
        while self.entries[at].value != NULL and self.entries[at].key != key:
            at = (at + 1) & self.mask
        return at

    cdef inline object get(self, uint64_t key):
        cdef PyObject* value = self.entries[self.position(key)].value
        return None if value == NULL else <object>value

    cdef int put(self, uint64_t key, object value) except -1
    cdef int remove(self, uint64_t key) except -1
    cdef int resize(self, size_t capacity) except -1
    cpdef list values(self)
    cpdef list items(self)
