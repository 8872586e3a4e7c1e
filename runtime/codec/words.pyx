"""ASCII text from bytes. Keys and names come again and again; using the same string saves making and hashing it."""

from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_New
from libc.stdint cimport uint8_t, uint64_t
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
    cdef Word wanted = word[0]
    name = intern(<str>word.text)
    replace(word, wanted, name)
    return name


cdef inline Word* word_for(const char* data, Py_ssize_t size) except NULL:
    cdef Word wanted = Word(0, 0, 0, size, NULL)
    if size >= 8:
        memcpy(&wanted.first, data, 8)
        memcpy(&wanted.middle, data + (size - 8) // 2, 8)
        memcpy(&wanted.last, data + size - 8, 8)
    elif size >= 4:
        memcpy(&wanted.first, data, 4)
        memcpy(&wanted.last, data + size - 4, 4)
    else:
        wanted.first, wanted.middle, wanted.last = <uint8_t>data[0], <uint8_t>data[size // 2], <uint8_t>data[size - 1]
    cdef uint64_t mixed = (wanted.first + 257 * wanted.middle + 65599 * wanted.last + size) * 0x9E3779B97F4A7C15ULL
    cdef Word* word = &words[mixed >> 64 - PLACE_BITS]
    if word.size != size or word.first != wanted.first or word.middle != wanted.middle or word.last != wanted.last:
        replace(word, wanted, new_text(data, size))
    return word


cdef inline void replace(Word* word, Word wanted, object text) noexcept:
    Py_INCREF(text)
    Py_XDECREF(word.text)
    word[0] = wanted
    word.text = <PyObject*>text


cdef inline str new_text(const char* data, Py_ssize_t size):
    text = PyUnicode_New(size, 127)
    memcpy(PyUnicode_DATA(text), data, size)
    return <str>text
