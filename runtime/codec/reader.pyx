"""Bytes to values: the inverse of the writer. The bytes come from PEs of the same job, and are trusted."""

from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.complex cimport PyComplex_FromDoubles
from cpython.list cimport PyList_New
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject_GenericSetAttr, PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.set cimport PySet_Add
from cpython.tuple cimport PyTuple_New
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND, PyUnicode_New
from libc.stdint cimport int32_t, int64_t

from charmlike.runtime.codec cimport tags
from charmlike.runtime.codec.arrays cimport dtype_of_number, read_array, read_scalar
from charmlike.runtime.codec.definitions cimport look_up
from charmlike.runtime.codec.recipes cimport add_items, add_pairs, set_state
from charmlike.runtime.codec.words cimport PyASCIIObject, new_text, read_ascii, read_name, sample_hash

from pickle import loads
from sys import intern


cdef extern from "Python.h":
    object PyObject_GenericGetDict(object instance, void* context)
    dict _PyDict_NewPresized(Py_ssize_t count)
    bint PyGC_Disable()
    bint PyGC_Enable()
    object new_set "PySet_New"(PyObject* items)
    object new_frozenset "PyFrozenSet_New"(PyObject* items)
    PyObject* new_reference "Py_NewRef"(object value)

cdef enum:
    NOT_SHARED = -1

cdef tuple NO_ARGUMENTS = ()
cdef object new_tuple = tuple.__new__


cdef class Decoder:
    """Reads what an Encodable wrote."""

    cdef object decode(self, Reader reader, uint8_t tag):
        raise NotImplementedError


cdef class Reader(Envelope):
    def __dealloc__(self):
        forget_seen(self)
        PyMem_Free(self.seen)

    cdef tuple read_values(self, Py_ssize_t count):
        if count == 0:
            return ()
        forget_seen(self)  # an earlier read may have failed
        cdef tuple values
        if self.cursor[0] == tags.PICKLED:
            values = read_pickled(self)
        elif self.body != NULL:
            values = read_long(self, count)
        else:
            values = read_tuple(self, count, NOT_SHARED)
        forget_seen(self)
        return values

    cdef object read_value(self):
        if self.cursor[0] == tags.PICKLED or self.body != NULL:
            return self.read_values(1)[0]
        forget_seen(self)
        value = read(self)
        forget_seen(self)
        return value


cdef inline void forget_seen(Reader reader) noexcept:
    while reader.seen_count:
        reader.seen_count -= 1
        Py_XDECREF(reader.seen[reader.seen_count])


cdef tuple read_long(Reader reader, Py_ssize_t count):
    """None of the new objects is garbage, so the collector would go through them again and again for nothing."""
    cdef bint was_collecting = PyGC_Disable()
    try:
        return read_tuple(reader, count, NOT_SHARED)
    finally:
        if was_collecting:
            PyGC_Enable()


cdef tuple read_pickled(Reader reader):
    reader.cursor += 1
    cdef size_t size = read_count(reader)
    data = PyBytes_FromStringAndSize(skip(reader, size), size)
    beside = read(reader)
    return loads(data, buffers=beside) if beside else loads(data)


cdef inline char* skip(Reader reader, size_t size) noexcept:
    reader.cursor += size
    return reader.cursor - size


cdef inline bint takes(Reader reader, uint8_t tag) noexcept:
    """Pass over that tag, if it comes next."""
    if reader.cursor[0] != tag:
        return False
    reader.cursor += 1
    return True


cdef object read(Reader reader):
    cdef uint8_t tag = skip(reader, 1)[0]
    cdef int32_t small
    cdef double parts[2]
    cdef size_t size
    if tag == tags.INT32:
        memcpy(&small, skip(reader, 4), 4)
        return small
    elif tag == tags.FLOAT:
        memcpy(parts, skip(reader, 8), 8)
        return parts[0]
    elif tag == tags.ASCII:
        size = read_count(reader)
        return read_ascii(skip(reader, size), size)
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
    elif tag == tags.DTYPE:
        return dtype_of_number(read_count(reader))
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
    if tag == tags.ARRAY or tag == tags.UNUSUAL_ARRAY:
        dtype = None if tag == tags.ARRAY else read(reader)
        return remember(reader, number, read_array(reader, &reader.cursor, reader.may_keep, dtype))
    if tag == tags.DEFINITION:
        return remember(reader, number, look_up(read(reader)))
    if tag == tags.INSTANCE:
        return read_instance(reader, number)
    if tag == tags.SLOTTED:
        return read_slotted(reader, number)
    if tag == tags.NAMED_TUPLE:
        cls = read(reader)
        return remember(reader, number, new_tuple(cls, read(reader)))
    if tag == tags.RECIPE or tag == tags.NEW_OBJECT:
        return remember(reader, number, follow_recipe(reader, tag))
    cdef Py_ssize_t count = read_count(reader)
    if tag == tags.ASCII:
        return remember(reader, number, read_ascii(skip(reader, count), count))
    if tag == tags.TUPLE:
        return read_tuple(reader, count, number)
    if tag == tags.LIST:
        return fill(reader, PyList_New(count), count, number)
    if tag == tags.DICT:
        return read_dict(reader, count, number)
    if tag == tags.BYTES:
        value = PyBytes_FromStringAndSize(skip(reader, count), count)
    elif tag == tags.PICKLED_DTYPE:
        value = loads(PyBytes_FromStringAndSize(skip(reader, count), count))
    elif tag == tags.TEXT:
        value = PyUnicode_New(count, <Py_UCS4>read_word(reader))
        count *= PyUnicode_KIND(value)
        memcpy(PyUnicode_DATA(value), skip(reader, count), count)
    elif tag == tags.BYTEARRAY:
        value = PyByteArray_FromStringAndSize(skip(reader, count), count)
    elif tag == tags.SET or tag == tags.FROZENSET:
        value = new_set(NULL) if tag == tags.SET else new_frozenset(NULL)
        for _ in range(count):
            PySet_Add(value, read(reader))
    else:
        raise SystemError(f"a message holds the unknown tag {tag}")
    return remember(reader, number, value)


cdef object follow_recipe(Reader reader, uint8_t tag):
    maker = read(reader)
    cdef tuple args = read(reader)
    value = new_object(maker, args) if tag == tags.NEW_OBJECT else maker(*args)
    if not takes(reader, tags.NONE):
        add_items(value, read(reader))
    if not takes(reader, tags.NONE):
        add_pairs(value, read(reader))
    if not takes(reader, tags.NONE):
        set_state(value, read(reader))
    return value


cdef object new_object(object cls, tuple args):
    if not isinstance(cls, type) or (<PyTypeObject*>cls).tp_new == NULL:
        raise TypeError(f"{cls!r} is a class on the sender's PE, but not one that can be made on this one")
    return (<PyTypeObject*>cls).tp_new(cls, <PyObject*>args, NULL)


cdef object read_bare_instance(Reader reader, Py_ssize_t number):
    return remember(reader, number, new_object(read(reader), NO_ARGUMENTS))


cdef object read_slotted(Reader reader, Py_ssize_t number):
    instance = read_bare_instance(reader, number)
    for name in <tuple>read(reader):
        if not takes(reader, tags.UNSET):
            PyObject_GenericSetAttr(instance, name, read(reader))
    return instance


cdef object read_instance(Reader reader, Py_ssize_t number):
    instance = read_bare_instance(reader, number)
    cdef dict attributes = PyObject_GenericGetDict(instance, NULL)
    reader.cursor += 1
    cdef Py_ssize_t count = read_count(reader)
    if count >= tags.LARGE_DICT:
        for name, value in read_dict(reader, count, NOT_SHARED).items():
            attributes[intern(name) if type(name) is str else name] = value
        return instance
    for _ in range(count):
        if takes(reader, tags.ASCII):
            size = read_count(reader)
            name = read_name(skip(reader, size), size)
        else:
            name = read(reader)
        attributes[name] = read(reader)
    return instance


cdef inline tuple read_tuple(Reader reader, Py_ssize_t count, Py_ssize_t number):
    return <tuple>fill(reader, PyTuple_New(count), count, number)


cdef object fill(Reader reader, object sequence, Py_ssize_t count, Py_ssize_t number):
    remember(reader, number, sequence)
    cdef PyObject** items = PySequence_Fast_ITEMS(sequence)
    cdef Py_ssize_t at = 0
    try:
        while at < count:
            items[at] = new_reference(read(reader))
            at += 1
    finally:
        for at in range(at, count):  # after a failure, an item's finalizer may still look at the sequence
            items[at] = new_reference(None)
    return sequence


cdef dict read_dict(Reader reader, Py_ssize_t count, Py_ssize_t number):
    cdef dict items = remember(reader, number, {} if count < tags.LARGE_DICT else _PyDict_NewPresized(count))
    cdef bint hashes_alike = count >= tags.LARGE_DICT and read_word(reader) == sample_hash()
    for _ in range(count):
        if takes(reader, tags.HASHED_KEY):
            size = read_count(reader)
            key = new_text(skip(reader, size), size)
            hashed = read_word(reader)
            if hashes_alike:
                (<PyASCIIObject*>key).hash = hashed
        else:
            key = read(reader)
        items[key] = read(reader)
    return items
