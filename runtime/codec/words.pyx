"""ASCII text from bytes. Keys and names come again and again; using the same string saves making and hashing it."""

from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from sys import intern


cdef extern from "Python.h":
    bint PyUnicode_CHECK_INTERNED(PyObject* text)

cdef enum:
    LONGEST_WORD = 24
    PLACE_BITS = 9

cdef struct Word:
    # Pieces that between them cover every character. They may overlap.
    uint64_t first, middle, last
    Py_ssize_t size
    PyObject* text

cdef Word words[1 << PLACE_BITS]


cdef str read_ascii(const char* data, Py_ssize_t size):
    return <str>word_for(data, size).text if 0 < size <= LONGEST_WORD else new_text(data, size)


cdef str read_name(const char* data, Py_ssize_t size):
    """The same, interned, as the name of an attribute should be."""
    if not 0 < size <= LONGEST_WORD:
        return intern(new_text(data, size))
    cdef Word* word = word_for(data, size)
    if PyUnicode_CHECK_INTERNED(word.text):
        return <str>word.text
    cdef str name = intern(<str>word.text)
    replace_text(word, name)
    return name


cdef inline Word* word_for(const char* data, Py_ssize_t size) except NULL:
    cdef uint64_t first, middle, last
    if size >= 8:
        first, middle, last = eight_at(data), eight_at(data + (size - 8) // 2), eight_at(data + size - 8)
    elif size >= 4:
        first, middle, last = four_at(data), 0, four_at(data + size - 4)
    else:
        first, middle, last = data[0], data[size // 2], data[size - 1]
    cdef Word* word = &words[(first + 257 * middle + 65599 * last + size) * 0x9E3779B97F4A7C15ULL >> 64 - PLACE_BITS]
    if word.size != size or word.first != first or word.middle != middle or word.last != last:
        replace_text(word, new_text(data, size))
        word.first, word.middle, word.last, word.size = first, middle, last, size
    return word


cdef inline void replace_text(Word* word, str text) noexcept:
    Py_INCREF(text)
    Py_XDECREF(word.text)
    word.text = <PyObject*>text


cdef inline uint64_t eight_at(const char* data) noexcept:
    cdef uint64_t piece
    memcpy(&piece, data, 8)
    return piece


cdef inline uint32_t four_at(const char* data) noexcept:
    cdef uint32_t piece
    memcpy(&piece, data, 4)
    return piece
