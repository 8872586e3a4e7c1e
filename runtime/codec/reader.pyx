"""Bytes to values: the inverse of the writer. The bytes come from PEs of the same job, and are trusted."""

from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.complex cimport PyComplex_FromDoubles
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND, PyUnicode_New
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp

from charmlike.runtime.codec cimport tags
from charmlike.runtime.codec.arrays cimport read_array, read_scalar
from charmlike.runtime.codec.definitions cimport look_up

from pickle import loads
from sys import intern


cdef extern from "Python.h":
    object PyObject_GenericGetDict(object instance, void* context)

cdef enum:
    NOT_SHARED = -1
    LONGEST_WORD = 24
    WORDS = 512

# Keys and names come again and again; using the same string saves making and hashing it.
cdef list words = [""] * WORDS


cdef class Decoder:
    """Reads what an Encodable wrote."""

    cdef object decode(self, Reader reader, uint8_t tag):
        raise NotImplementedError


cdef class Reader(Envelope):
    def __dealloc__(self):
        self.forget_seen()
        PyMem_Free(self.seen)

    cdef tuple read_values(self, Py_ssize_t count):
        if count == 0:
            return ()
        self.forget_seen()  # an earlier read may have failed
        cdef tuple values
        if self.cursor[0] == tags.PICKLED:
            values = read_pickled(self)
        else:
            values = read_tuple(self, count, NOT_SHARED)
        self.forget_seen()
        return values

    cdef object read_value(self):
        self.forget_seen()
        value = read_pickled(self)[0] if self.cursor[0] == tags.PICKLED else read(self)
        self.forget_seen()
        return value

    cdef void forget_seen(self) noexcept:
        while self.seen_count:
            self.seen_count -= 1
            Py_XDECREF(self.seen[self.seen_count])


cdef tuple read_pickled(Reader reader):
    reader.cursor += 1
    cdef size_t size = read_count(reader)
    data = PyBytes_FromStringAndSize(skip(reader, size), size)
    beside = read(reader)
    return loads(data, buffers=beside) if beside else loads(data)


cdef inline char* skip(Reader reader, size_t size) noexcept:
    reader.cursor += size
    return reader.cursor - size


cdef object read(Reader reader):
    cdef uint8_t tag = skip(reader, 1)[0]
    cdef int32_t small
    cdef double parts[2]
    if tag == tags.INT32:
        memcpy(&small, skip(reader, 4), 4)
        return small
    elif tag == tags.FLOAT:
        memcpy(parts, skip(reader, 8), 8)
        return parts[0]
    elif tag == tags.NONE:
        return None
    elif tag == tags.TRUE:
        return True
    elif tag == tags.FALSE:
        return False
    elif tag == tags.INT64:
        return <int64_t>read_word(reader)
    elif tag == tags.COMPLEX:
        memcpy(parts, skip(reader, 16), 16)
        return PyComplex_FromDoubles(parts[0], parts[1])
    elif tag == tags.NUMPY_SCALAR:
        return read_scalar(&reader.cursor)
    elif tag == tags.LOAN:
        return reader.loans[read_count(reader)]
    elif tag == tags.AGAIN:
        return <object>reader.seen[read_count(reader)]
    elif tag == tags.SHARED:
        return read_sized(reader, skip(reader, 1)[0], next_number(reader))
    elif tag > tags.PICKLED:
        return (<Decoder>reader.decoders[tag]).decode(reader, tag)
    return read_sized(reader, tag, NOT_SHARED)


cdef Py_ssize_t next_number(Reader reader) except -1:
    cdef void* longer
    if reader.seen_count == reader.seen_capacity:
        longer = PyMem_Realloc(reader.seen, (2 * reader.seen_capacity + 8) * sizeof(PyObject*))
        if longer == NULL:
            raise MemoryError
        reader.seen = <PyObject**>longer
        reader.seen_capacity = 2 * reader.seen_capacity + 8
    reader.seen[reader.seen_count] = NULL
    reader.seen_count += 1
    return reader.seen_count - 1


cdef inline object remember(Reader reader, Py_ssize_t number, object value):
    if number != NOT_SHARED:
        Py_INCREF(value)
        reader.seen[number] = <PyObject*>value
    return value


cdef object read_sized(Reader reader, uint8_t tag, Py_ssize_t number):
    """A container is remembered before it is filled, as it may hold itself."""
    if tag == tags.ARRAY:
        return remember(reader, number, read_array(reader, &reader.cursor, reader.may_keep))
    if tag == tags.DEFINITION:
        return remember(reader, number, look_up(read(reader)))
    if tag == tags.INSTANCE:
        return read_instance(reader, number)
    if tag == tags.NAMED_TUPLE:
        cls = read(reader)
        return remember(reader, number, cls.__new__(cls, *read(reader)))
    cdef Py_ssize_t at, count = read_count(reader)
    if tag == tags.ASCII:
        return remember(reader, number, read_ascii(skip(reader, count), count))
    if tag == tags.TUPLE:
        return read_tuple(reader, count, number)
    if tag == tags.LIST:
        items = remember(reader, number, PyList_New(count))
        for at in range(count):
            item = read(reader)
            Py_INCREF(item)
            PyList_SET_ITEM(items, at, item)
        return items
    if tag == tags.DICT:
        items = remember(reader, number, {})
        for _ in range(count):
            key = read(reader)
            (<dict>items)[key] = read(reader)
        return items
    if tag == tags.BYTES:
        value = PyBytes_FromStringAndSize(skip(reader, count), count)
    elif tag == tags.TEXT:
        value = PyUnicode_New(count, <Py_UCS4>read_word(reader))
        count *= PyUnicode_KIND(value)
        memcpy(PyUnicode_DATA(value), skip(reader, count), count)
    elif tag == tags.BYTEARRAY:
        value = PyByteArray_FromStringAndSize(skip(reader, count), count)
    elif tag == tags.SET:
        value = {read(reader) for _ in range(count)}
    elif tag == tags.FROZENSET:
        value = frozenset([read(reader) for _ in range(count)])
    else:
        raise SystemError(f"a message holds the unknown tag {tag}")
    return remember(reader, number, value)


cdef object read_instance(Reader reader, Py_ssize_t number):
    cls = read(reader)
    instance = remember(reader, number, cls.__new__(cls))
    cdef dict attributes = PyObject_GenericGetDict(instance, NULL)
    reader.cursor += 1
    for _ in range(read_count(reader)):
        name = read(reader)
        if type(name) is str:
            name = intern(name)
        attributes[name] = read(reader)
    return instance


cdef tuple read_tuple(Reader reader, Py_ssize_t count, Py_ssize_t number):
    cdef Py_ssize_t at
    items = remember(reader, number, PyTuple_New(count))
    for at in range(count):
        item = read(reader)
        Py_INCREF(item)
        PyTuple_SET_ITEM(items, at, item)
    return <tuple>items


cdef str read_ascii(char* data, Py_ssize_t size):
    cdef size_t place = size
    cdef Py_ssize_t at
    cdef str text
    if size <= LONGEST_WORD:
        for at in range(size):
            place = 31 * place + data[at]
        text = <str>words[place % WORDS]
        if len(text) == size and memcmp(PyUnicode_DATA(text), data, size) == 0:
            return text
    text = <str>PyUnicode_New(size, 127)
    memcpy(PyUnicode_DATA(text), data, size)
    if size <= LONGEST_WORD:
        words[place % WORDS] = text
    return text
