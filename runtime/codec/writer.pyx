"""Values to bytes.

Exact built-in types, arrays, plain records and the runtime's own objects are written here. If anything else turns up,
all the values go to pickle together, because objects can be shared between the two kinds.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.complex cimport PyComplex_ImagAsDouble, PyComplex_RealAsDouble
from cpython.dict cimport PyDict_Next
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport Py_TYPE, PyTypeObject
from cpython.ref cimport Py_INCREF, Py_REFCNT, Py_XDECREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND
from libc.stdint cimport int32_t, int64_t

from charmlike.runtime.codec cimport tags
from charmlike.runtime.codec.arrays cimport (
    OTHER,
    PLAIN_ARRAY,
    PLAIN_SCALAR,
    numpy_kind,
    owns_data,
    write_array,
    write_scalar,
)
from charmlike.runtime.codec.definitions cimport ATTRIBUTES, OPAQUE, Shape, portable_name, shape_of
from charmlike.runtime.codec.words cimport PyASCIIObject, sample_hash

from types import FunctionType

from charmlike.runtime.errors import ArgumentError


cdef extern from "Python.h":
    PyTypeObject PyFloat_Type, PyLong_Type, PyUnicode_Type
    long long as_int64 "PyLong_AsLongLongAndOverflow"(PyObject* integer, int* overflow)
    object PyObject_GenericGetDict(object instance, void* context)
    bint PyUnicode_IS_COMPACT_ASCII(object text)
    unsigned int PyUnicode_MAX_CHAR_VALUE(object text)

cdef enum:
    DEEPEST = 48
    SHORT = 48  # text shorter than this is cheaper to write again than to look up
    LONGEST_SMALL = 2 + SHORT
    ONLY_OURS = 2  # references to an object that only its container and this module hold


cdef class Encodable:
    """An immutable object of the runtime that writes itself."""

    cdef int encode(self, Writer writer) except -1:
        raise NotImplementedError


def travels_beside_pickle(value):
    return isinstance(value, Encodable) or numpy_kind(value) != OTHER


cdef inline char* put_small(char* target, PyObject* value) noexcept:
    """Write a float, an int of 64 bits or short ASCII text, and return its end. For anything else that is `target`."""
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
    return target


cdef inline Py_ssize_t write_small(Writer writer, PyObject** items, Py_ssize_t count) noexcept:
    """Write the items up to the first that is not small or might not fit, and return how many. No other code runs."""
    cdef char* cursor = writer.cursor
    cdef char* last_place = writer.limit - LONGEST_SMALL
    cdef char* end
    cdef Py_ssize_t written = 0
    while written < count and cursor <= last_place:
        end = put_small(cursor, items[written])
        if end == cursor:
            break
        cursor = end
        written += 1
    writer.cursor = cursor
    return written


cdef inline bint write_hashed_key(Writer writer, PyObject* key) noexcept:
    """Returns whether it could. Hashing would be a fifth of the receiver's work."""
    cdef char* start = writer.cursor
    if type(<object>key) is not str or writer.limit - start < LONGEST_SMALL + 8 or not write_small(writer, &key, 1):
        return False
    start[0] = tags.HASHED_KEY
    memcpy(writer.cursor, &(<PyASCIIObject*>key).hash, 8)
    writer.cursor += 8
    return True


@cython.final
cdef class Writer(Packet):
    def __cinit__(self, heap):
        self.loans = []

    def __dealloc__(self):
        self.forget_seen()

    cdef int write_values(self, PyObject** values, Py_ssize_t count) except -1:
        cdef size_t written = self.cursor - self.start, blocks = self.block_count
        cdef Py_ssize_t number, loans = len(self.loans)
        self.mutable = self.has_records = self.needs_whole = False
        if self.seen_count:  # an earlier write failed
            self.forget_seen()
        for number in range(write_small(self, values, count), count):
            if self.write(<object>values[number], 0) == NEEDS_PICKLE:
                self.forget_seen()
                self.cursor = self.start + written
                self.drop_blocks(blocks)
                del self.loans[loans:]
                self.write_pickled(tuple([<object>values[number] for number in range(count)]))
                break
        self.pickles_views = False
        if self.seen_count:
            self.forget_seen()
        return 0

    cdef int write_pickled(self, tuple values) except -1:
        self.pickles_views = False
        if self.pickler is None:
            from charmlike.runtime.codec.pickling import Pickler
            self.pickler = Pickler(travels_beside_pickle)
        cdef bytes data
        cdef list beside
        data, beside = self.pickler.pack(values)
        self.needs_whole = 0
        self.write_bytes(tags.PICKLED, data, len(data))
        if self.write_container(beside, 0):
            raise ArgumentError("cannot send a part of another chare's record")
        return 0

    cdef int write(self, object value, int depth) except -1:
        cdef type kind = type(value)
        cdef char* target
        cdef double parts[2]
        if kind is int or kind is float:
            target = reserve(self, LONGEST_SMALL)
            self.cursor = put_small(target, <PyObject*>value)
            return NEEDS_PICKLE if self.cursor == target else 0
        if value is None:
            return self.write_tag(tags.NONE)
        if kind is bool:
            return self.write_tag(tags.TRUE if value is True else tags.FALSE)
        if kind is str:
            if len(<str>value) >= SHORT and Py_REFCNT(value) > 1 and self.repeats(value):
                return 0
            return self.write_text(<str>value)
        if kind is tuple or kind is list or kind is dict or kind is set or kind is frozenset:
            if depth == DEEPEST:
                return NEEDS_PICKLE
            if (Py_REFCNT(value) > ONLY_OURS or not depth) and self.repeats(value):
                return self.may_be_unfinished()
            return self.write_container(value, depth + 1)
        if kind is bytes:
            if len(<bytes>value) >= SHORT and self.repeats(value):
                return 0
            return self.write_bytes(tags.BYTES, <bytes>value, len(<bytes>value))

        cdef int numpy = numpy_kind(value)
        if numpy == PLAIN_ARRAY:
            self.mutable = True
            if self.pickles_views and not owns_data(value):
                return NEEDS_PICKLE
            if self.repeats(value):
                return 0
            self.write_tag(tags.ARRAY)
            return write_array(self, value)
        if numpy == PLAIN_SCALAR:
            self.write_tag(tags.NUMPY_SCALAR)
            return write_scalar(self, value)
        if isinstance(value, Encodable):
            return (<Encodable>value).encode(self)
        if kind is complex:
            parts[0], parts[1] = PyComplex_RealAsDouble(value), PyComplex_ImagAsDouble(value)
            self.write_tag(tags.COMPLEX)
            memcpy(reserve(self, 16), parts, 16)
            return 0
        if kind is bytearray:
            self.mutable = True
            if self.repeats(value):
                return 0
            return self.write_bytes(tags.BYTEARRAY, PyByteArray_AS_STRING(value), len(<bytearray>value))
        if kind is FunctionType or isinstance(value, type):
            return self.write_definition(value)
        return self.write_record(value, depth + 1) if depth < DEEPEST else NEEDS_PICKLE

    cdef int write_definition(self, object definition) except -1:
        self.mutable = True  # not so, but the receiver must be ready for reading it to fail
        if self.repeats(definition):
            return 0
        cdef str name = portable_name(definition)
        if name is None:
            return NEEDS_PICKLE
        self.write_tag(tags.DEFINITION)
        return self.write_text(name)

    cdef int write_record(self, object value, int depth) except -1:
        cdef Shape shape = shape_of(type(value))
        if shape == OPAQUE or shape == ATTRIBUTES and self.needs_whole:
            return NEEDS_PICKLE
        if (Py_REFCNT(value) > ONLY_OURS or depth == 1) and self.repeats(value):
            return self.may_be_unfinished()
        self.has_records = True
        self.write_tag(tags.INSTANCE if shape == ATTRIBUTES else tags.NAMED_TUPLE)
        if self.write_definition(type(value)):
            return NEEDS_PICKLE
        if shape == ATTRIBUTES:
            attributes = PyObject_GenericGetDict(value, NULL)
            return NEEDS_PICKLE if Py_REFCNT(attributes) > ONLY_OURS else self.write_container(attributes, depth)
        self.needs_whole += 1
        cdef int outcome = self.write_container(tuple.__getitem__(value, slice(None)), depth)
        self.needs_whole -= 1
        return outcome

    cdef int may_be_unfinished(self) noexcept:
        """Through a record, an object that came before can be one that the reader will still be building."""
        return NEEDS_PICKLE if self.needs_whole and self.has_records else 0

    cdef int write_container(self, object value, int depth) except -1:
        # Copying a strided array lets other threads run, so each item is held, and the size checked, on the way.
        cdef type kind = type(value)
        cdef Py_ssize_t count, written, position = 0
        cdef PyObject* pair[2]
        if kind is dict:
            self.mutable = True
            count = len(<dict>value)
            self.write_count(tags.DICT, count)
            is_large = count >= tags.LARGE_DICT
            if is_large:
                self.write_word(sample_hash())
            while count and PyDict_Next(value, &position, &pair[0], &pair[1]):
                count -= 1
                if is_large and write_hashed_key(self, pair[0]):
                    written = 1 + write_small(self, &pair[1], 1)
                else:
                    written = write_small(self, pair, 2)
                if written == 2:
                    continue
                key, held = <object>pair[0], <object>pair[1]
                self.needs_whole += 1
                if not written and self.write(key, depth):
                    return NEEDS_PICKLE
                self.needs_whole -= 1
                if self.write(held, depth):
                    return NEEDS_PICKLE
            return NEEDS_PICKLE if count else 0

        cdef uint8_t tag = tags.TUPLE if kind is tuple else tags.LIST
        if kind is set or kind is frozenset:
            tag = tags.SET if kind is set else tags.FROZENSET
            value = list(value)
        self.mutable |= tag == tags.LIST or tag == tags.SET
        count = PySequence_Fast_GET_SIZE(value)
        self.write_count(tag, count)
        self.needs_whole += tag >= tags.SET
        while position < count:
            if PySequence_Fast_GET_SIZE(value) != count:
                return NEEDS_PICKLE
            position += write_small(self, PySequence_Fast_ITEMS(value) + position, count - position)
            if position < count:
                held = <object>PySequence_Fast_ITEMS(value)[position]
                if self.write(held, depth):
                    return NEEDS_PICKLE
                position += 1
        self.needs_whole -= tag >= tags.SET
        return 0

    cdef int write_text(self, str text) except -1:
        if PyUnicode_IS_COMPACT_ASCII(text):
            return self.write_bytes(tags.ASCII, <char*>PyUnicode_DATA(text), len(text))
        # As it lies in memory, which saves encoding and decoding it.
        cdef size_t size = len(text) * PyUnicode_KIND(text)
        self.write_count(tags.TEXT, len(text))
        self.write_word(PyUnicode_MAX_CHAR_VALUE(text))
        memcpy(reserve(self, size), PyUnicode_DATA(text), size)
        return 0

    cdef int write_bytes(self, uint8_t tag, const char* data, size_t size) except -1:
        self.write_count(tag, size)
        memcpy(reserve(self, size), data, size)
        return 0

    cdef int repeats(self, object value) except -1:
        """If the object was written before, refer to it and return 1. Otherwise number it."""
        cdef size_t number
        for number in range(min(self.seen_count, <size_t>FEW_SEEN)):
            if self.seen[number] == <PyObject*>value:
                self.write_count(tags.AGAIN, number)
                return 1
        if self.seen_count < FEW_SEEN:
            Py_INCREF(value)
            self.seen[self.seen_count] = <PyObject*>value
        else:
            if self.seen_numbers is None:
                self.seen_numbers, self.seen_later = IdTable(), []
            known = self.seen_numbers.get(<size_t><PyObject*>value)
            if known is not None:
                self.write_count(tags.AGAIN, known)
                return 1
            self.seen_numbers.put(<size_t><PyObject*>value, self.seen_count)
            self.seen_later.append(value)
        self.seen_count += 1
        return self.write_tag(tags.SHARED)

    cdef void forget_seen(self) noexcept:
        cdef size_t number
        for number in range(min(self.seen_count, <size_t>FEW_SEEN)):
            Py_XDECREF(self.seen[number])
        self.seen_count = 0
        self.seen_numbers = self.seen_later = None
