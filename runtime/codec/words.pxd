from cpython.unicode cimport PyUnicode_DATA, PyUnicode_New
from libc.stdint cimport uint64_t
from libc.string cimport memcpy


cdef extern from "Python.h":
    ctypedef struct PyASCIIObject:
        Py_hash_t hash  # -1 until it is needed

cdef str read_ascii(const char* data, Py_ssize_t size)
cdef str read_name(const char* data, Py_ssize_t size)


cdef inline uint64_t sample_hash() noexcept:
    """Equal in two processes if they hash text alike, as those forked from one do."""
    return hash("a text long enough for any of Python's ways of hashing")


cdef inline str new_text(const char* data, Py_ssize_t size):
    """For text that will not come again."""
    text = PyUnicode_New(size, 127)
    memcpy(PyUnicode_DATA(text), data, size)
    return <str>text
