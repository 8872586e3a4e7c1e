from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from charmlike.runtime.codec.tags cimport LONG_COUNT
from charmlike.runtime.transport.base cimport Envelope


cdef class Reader(Envelope):
    cdef char* cursor
    cdef list loans
    cdef list decoders
    cdef bint may_keep  # whether arrays may keep their blocks, as nothing will be read twice
    cdef PyObject** seen
    cdef size_t seen_count
    cdef size_t seen_capacity

    cdef tuple read_values(self, Py_ssize_t count)
    cdef object read_value(self)


cdef class Decoder:
    cdef object decode(self, Reader reader, uint8_t tag)


cdef object read(Reader reader)


cdef inline uint64_t read_word(Reader reader) noexcept:
    cdef uint64_t word
    memcpy(&word, reader.cursor, 8)
    reader.cursor += 8
    return word


cdef inline uint64_t read_count(Reader reader) noexcept:
    cdef uint8_t count = reader.cursor[0]
    reader.cursor += 1
    return count if count < LONG_COUNT else read_word(reader)
