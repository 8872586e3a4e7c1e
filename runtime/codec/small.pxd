# The writing of numbers and short text. No other code can run meanwhile, so the values need not be held.

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from charmlike.runtime.codec cimport tags
from charmlike.runtime.codec.words cimport PyASCIIObject
from charmlike.runtime.transport.base cimport Packet


cdef extern from "Python.h":
    PyTypeObject PyFloat_Type, PyLong_Type, PyUnicode_Type
    PyObject* Py_None
    PyObject* Py_True
    PyObject* Py_False
    long long as_int64 "PyLong_AsLongLongAndOverflow"(PyObject* integer, int* overflow)
    bint PyUnicode_IS_COMPACT_ASCII(object text)

cdef enum:
    SHORT = 48  # text shorter than this is cheaper to write again than to look up
    LONGEST_SMALL = 2 + SHORT


cdef inline char* put_small(char* target, PyObject* value) noexcept:
    """Write a float, an int of 64 bits, short ASCII text, a bool or None, and return its end; else return `target`."""
    cdef double real
    cdef int overflow
    cdef int64_t integer
    cdef Py_ssize_t size
    if Py_TYPE(<object>value) == &PyFloat_Type:
        real = PyFloat_AS_DOUBLE(<object>value)
        target[0] = tags.FLOAT
        memcpy(target + 1, &real, 8)
        return target + 9
    if Py_TYPE(<object>value) == &PyLong_Type:
        integer = as_int64(value, &overflow)
        # Both of our processors are little-endian, so the short form is the start of the long one.
        target[0] = tags.INT32 if <int32_t>integer == integer else tags.INT64
        memcpy(target + 1, &integer, 8)
        return target if overflow else target + (5 if <int32_t>integer == integer else 9)
    if Py_TYPE(<object>value) == &PyUnicode_Type and PyUnicode_IS_COMPACT_ASCII(<object>value):
        size = PyUnicode_GET_LENGTH(<object>value)
        if size < SHORT:
            target[0], target[1] = tags.ASCII, size
            memcpy(target + 2, PyUnicode_DATA(<object>value), size)
            return target + 2 + size
    elif value == Py_None or value == Py_True or value == Py_False:
        target[0] = tags.NONE if value == Py_None else tags.TRUE if value == Py_True else tags.FALSE
        return target + 1
    return target


cdef inline Py_ssize_t write_small(Packet packet, PyObject** items, Py_ssize_t count) noexcept:
    """Write the items up to the first that is not small or might not fit, and return how many."""
    cdef char* cursor = packet.cursor
    cdef char* last_place = packet.limit - LONGEST_SMALL
    cdef char* end
    cdef Py_ssize_t written = 0
    while written < count and cursor <= last_place:
        end = put_small(cursor, items[written])
        if end == cursor:
            break
        cursor = end
        written += 1
    packet.cursor = cursor
    return written


cdef inline bint write_hashed_key(Packet packet, PyObject* key) noexcept:
    """Returns whether it could. Hashing would be a fifth of the receiver's work."""
    cdef char* start = packet.cursor
    if type(<object>key) is not str or packet.limit - start < LONGEST_SMALL + 8 or not write_small(packet, &key, 1):
        return False
    start[0] = tags.HASHED_KEY
    memcpy(packet.cursor, &(<PyASCIIObject*>key).hash, 8)
    packet.cursor += 8
    return True
