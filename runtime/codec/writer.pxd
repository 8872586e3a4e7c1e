cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from charmlike.runtime.codec.recipes cimport Recipe
from charmlike.runtime.codec.tags cimport LONG_COUNT
from charmlike.runtime.table cimport IdTable
from charmlike.runtime.transport.base cimport Packet, reserve


cdef enum:
    DEEPEST = 48
    FEW_SEEN = 16
    NEEDS_PICKLE = 1  # what `write` returns in place of 0


@cython.final
cdef class Writer(Packet):
    cdef list loans
    cdef bint mutable  # whether two receivers need copies of their own
    cdef bint pickles_views  # for the next values alone
    cdef bint remembers_all  # as a class's own hook may give a part of any other object
    cdef bint has_cycle
    cdef PyObject* enclosing[DEEPEST]
    cdef int needs_whole  # inside a key, set or recipe, which can be built only from finished objects
    cdef PyObject* seen[FEW_SEEN]
    cdef size_t seen_count
    cdef IdTable seen_numbers
    cdef list seen_later
    cdef object pickler

    cdef int write_values(self, PyObject** values, Py_ssize_t count) except -1
    cdef inline int write_each(self, PyObject** values, Py_ssize_t count) except -1
    cdef int take_back(self, size_t written, size_t blocks, Py_ssize_t loans) except -1
    cdef int write_pickled(self, tuple values) except -1
    cdef int write(self, object value, int depth) except -1
    cdef int write_nested(self, object value, int depth, bint is_container) except -1
    cdef int write_container(self, object value, int depth) except -1
    cdef int write_dtype(self, object dtype, int depth) except -1
    cdef int write_definition(self, object definition) except -1
    cdef int write_name(self, str name) except -1
    cdef int write_record(self, object value, int depth) except -1
    cdef int write_slots(self, object value, tuple names, int depth) except -1
    cdef int write_fields(self, object value, int depth) except -1
    cdef int write_recipe(self, Recipe recipe, int depth) except -1
    cdef int may_be_unfinished(self, object value, int depth) noexcept
    cdef int write_text(self, str text) except -1
    cdef int write_bytes(self, uint8_t tag, const char* data, size_t size) except -1
    cdef int repeats(self, object value) except -1
    cdef void forget_seen(self) noexcept

    cdef inline int write_value(self, object value) except -1:
        cdef PyObject* only = <PyObject*>value
        return self.write_values(&only, 1)

    cdef inline int write_tag(self, uint8_t tag) except -1:
        reserve(self, 1)[0] = tag
        return 0

    cdef inline int write_word(self, uint64_t word) except -1:
        memcpy(reserve(self, 8), &word, 8)
        return 0

    cdef inline int write_count(self, uint8_t tag, uint64_t count) except -1:
        cdef char* target = reserve(self, 2)
        target[0] = tag
        target[1] = <char>min(count, <uint64_t>LONG_COUNT)
        return self.write_word(count) if count >= LONG_COUNT else 0


cdef class Encodable:
    cdef int encode(self, Writer writer) except -1
