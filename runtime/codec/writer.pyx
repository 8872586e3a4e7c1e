"""Values to bytes.

If something turns up that only pickle can write, such as a lambda, all the values go to pickle together, because
objects can be shared between the two kinds.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.complex cimport PyComplex_ImagAsDouble, PyComplex_RealAsDouble
from cpython.dict cimport PyDict_Next, PyDict_Size
from cpython.ref cimport _Py_REFCNT, Py_INCREF, Py_REFCNT, Py_XDECREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND

from charmlike.runtime.codec cimport tags
from charmlike.runtime.codec.arrays cimport (
    OTHER,
    PLAIN_ARRAY,
    PLAIN_SCALAR,
    number_of_dtype,
    numpy_kind,
    owns_data,
    unusual_dtype,
    write_array,
    write_scalar,
)
from charmlike.runtime.codec.definitions cimport portable_global, portable_name
from charmlike.runtime.codec.recipes cimport recipe_for
from charmlike.runtime.codec.shapes cimport ATTRIBUTES, ERROR, FIELDS, HOOKED, SLOTS, Shape, is_plain_error, shape_of
from charmlike.runtime.codec.small cimport (
    LONGEST_SMALL,
    SHORT,
    PyUnicode_IS_COMPACT_ASCII,
    put_small,
    write_hashed_key,
    write_small,
)
from charmlike.runtime.codec.words cimport sample_hash

from itertools import pairwise
from pickle import dumps
from types import BuiltinFunctionType, FunctionType

from charmlike.runtime.errors import ArgumentError


cdef extern from "Python.h":
    object PyObject_GenericGetDict(object instance, void* context)
    unsigned int PyUnicode_MAX_CHAR_VALUE(object text)

cdef enum:
    ONLY_OURS = 2  # references to an object that only its container and this module hold

cdef object UNSET = object()


cdef class Encodable:
    """An immutable object of the runtime that writes itself."""

    cdef int encode(self, Writer writer) except -1:
        raise NotImplementedError


def travels_beside_pickle(value):
    return isinstance(value, Encodable) or numpy_kind(value) != OTHER


@cython.final
cdef class Writer(Packet):
    def __cinit__(self, heap):
        self.loans = []

    def __dealloc__(self):
        self.forget_seen()

    cdef int write_values(self, PyObject** values, Py_ssize_t count) except -1:
        cdef size_t written = self.cursor - self.start, blocks = self.block_count
        cdef Py_ssize_t number, loans = len(self.loans)
        self.mutable = self.remembers_all = False
        if self.write_each(values, count):
            self.take_back(written, blocks, loans)
            if not self.remembers_all or self.write_each(values, count):
                self.take_back(written, blocks, loans)
                self.write_pickled(tuple([<object>values[number] for number in range(count)]))
        self.pickles_views = False
        if self.seen_count:
            self.forget_seen()
        return 0

    cdef inline int write_each(self, PyObject** values, Py_ssize_t count) except -1:
        cdef Py_ssize_t number
        self.has_cycle = self.needs_whole = False
        if self.seen_count:  # from an earlier try, or a write that failed
            self.forget_seen()
        for number in range(write_small(self, values, count), count):
            if self.write(<object>values[number], 0):
                return NEEDS_PICKLE
        return 0

    cdef int take_back(self, size_t written, size_t blocks, Py_ssize_t loans) except -1:
        self.cursor = self.start + written
        self.drop_blocks(blocks)
        del self.loans[loans:]
        return 0

    cdef int write_pickled(self, tuple values) except -1:
        self.pickles_views = False
        held = self.seen_later or ()
        self.forget_seen()
        followed = {id(value): recipe for value, recipe in pairwise(held) if type(recipe) is Recipe}
        if self.pickler is None:
            from charmlike.runtime.codec.pickling import Pickler
            self.pickler = Pickler(travels_beside_pickle)
        cdef bytes data
        cdef list beside
        data, beside = self.pickler.pack(values, followed)
        self.needs_whole = 0
        self.write_bytes(tags.PICKLED, data, len(data))
        if self.write_container(beside, 0):
            raise ArgumentError("cannot send a part of another chare's record")
        return 0

    cdef int write(self, object value, int depth) except -1:
        cdef type kind = type(value)
        cdef char* target
        cdef double parts[2]
        if kind is int or kind is float or kind is bool or value is None:
            target = reserve(self, LONGEST_SMALL)
            self.cursor = put_small(target, <PyObject*>value)
            return self.write_nested(value, depth, False) if self.cursor == target else 0
        if kind is str:
            if len(<str>value) >= SHORT and Py_REFCNT(value) > 1 and self.repeats(value):
                return 0
            return self.write_text(<str>value)
        if kind is tuple or kind is list or kind is dict or kind is set or kind is frozenset:
            return self.write_nested(value, depth, True)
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
            dtype = unusual_dtype(value)
            self.write_tag(tags.ARRAY if dtype is None else tags.UNUSUAL_ARRAY)
            if dtype is not None and self.write_dtype(dtype, depth):
                return NEEDS_PICKLE
            return write_array(self, value)
        if numpy == PLAIN_SCALAR:
            self.write_tag(tags.NUMPY_SCALAR)
            return write_scalar(self, value)
        if isinstance(value, Encodable):
            return (<Encodable>value).encode(self)
        if number_of_dtype(value) >= 0:
            return self.write_count(tags.DTYPE, number_of_dtype(value))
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
        if kind is FunctionType or isinstance(value, type) or kind is BuiltinFunctionType and portable_name(value):
            return self.write_definition(value)
        return self.write_nested(value, depth, False)

    cdef int write_nested(self, object value, int depth, bint is_container) except -1:
        if depth == DEEPEST:
            return NEEDS_PICKLE
        if (Py_REFCNT(value) > ONLY_OURS or not depth or self.remembers_all) and self.repeats(value):
            return self.may_be_unfinished(value, depth)
        self.enclosing[depth] = <PyObject*>value
        return self.write_container(value, depth + 1) if is_container else self.write_record(value, depth + 1)

    cdef int write_dtype(self, object dtype, int depth) except -1:
        """With a pickle of its own, since the array may be one that travels beside the message's."""
        if self.repeats(dtype):
            return self.may_be_unfinished(dtype, depth)
        cdef bytes described = dumps(dtype, 5)
        return self.write_bytes(tags.PICKLED_DTYPE, described, len(described))

    cdef int write_definition(self, object definition) except -1:
        return 0 if self.repeats(definition) else self.write_name(portable_name(definition))

    cdef int write_name(self, str name) except -1:
        self.mutable = True  # not so, but the receiver must be ready for reading it to fail
        if name is None:
            return NEEDS_PICKLE
        self.write_tag(tags.DEFINITION)
        return self.write_text(name)

    cdef int write_record(self, object value, int depth) except -1:
        cdef Shape shape = shape_of(type(value))
        if shape.kind == ERROR and not is_plain_error(value):
            return NEEDS_PICKLE
        if shape.kind == ATTRIBUTES:
            self.write_tag(tags.INSTANCE)
            attributes = PyObject_GenericGetDict(value, NULL)
            if self.write_definition(type(value)) or Py_REFCNT(attributes) > ONLY_OURS:
                return NEEDS_PICKLE
            return self.write_container(attributes, depth)
        if shape.kind == SLOTS:
            return self.write_slots(value, shape.slots, depth)
        if shape.kind == FIELDS:
            return self.write_fields(value, depth)
        if shape.kind == HOOKED and not self.remembers_all:
            self.remembers_all = not self.pickles_views  # a moving chare's pickler must see what the hook gives
            return NEEDS_PICKLE
        recipe = recipe_for(value)
        if type(recipe) is str:
            return self.write_name(portable_global(value, <str>recipe))
        if recipe is None:
            return NEEDS_PICKLE
        if shape.kind == HOOKED:  # pickle may yet need the recipe, and a second call of the hook could give another
            self.seen_later = self.seen_later or []
            self.seen_later.append(value)
            self.seen_later.append(recipe)
        return self.write_recipe(<Recipe>recipe, depth)

    cdef int write_slots(self, object value, tuple names, int depth) except -1:
        self.write_tag(tags.SLOTTED)
        if self.write_definition(type(value)) or not self.repeats(names) and self.write_container(names, depth):
            return NEEDS_PICKLE
        for name in names:
            item = getattr(value, name, UNSET)
            if item is UNSET:
                self.write_tag(tags.UNSET)
            elif self.write(item, depth):
                return NEEDS_PICKLE
        return 0

    cdef int write_fields(self, object value, int depth) except -1:
        self.write_tag(tags.NAMED_TUPLE)
        self.needs_whole += 1
        if self.write_definition(type(value)) or self.write_container(value, depth):
            return NEEDS_PICKLE
        self.needs_whole -= 1
        return 0

    cdef int write_recipe(self, Recipe recipe, int depth) except -1:
        self.write_tag(tags.NEW_OBJECT if recipe.is_bare else tags.RECIPE)
        self.mutable = True
        self.needs_whole += 1
        if self.write(recipe.maker, depth):
            return NEEDS_PICKLE
        is_long = len(recipe.args) >= SHORT  # so worth remembering, as many objects may give the same tuple
        if self.write(recipe.args, depth) if is_long else self.write_container(recipe.args, depth):
            return NEEDS_PICKLE
        if self.write_tag(tags.NONE) if recipe.items is None else self.write_container(recipe.items, depth):
            return NEEDS_PICKLE
        if self.write_tag(tags.NONE) if recipe.pairs is None else self.write_container(recipe.pairs, depth):
            return NEEDS_PICKLE
        is_fresh = type(recipe.state) is dict and _Py_REFCNT(<PyObject*>recipe.state) == 1  # so it cannot come again
        if self.write_container(recipe.state, depth) if is_fresh else self.write(recipe.state, depth):
            return NEEDS_PICKLE
        self.needs_whole -= 1
        return 0

    cdef int may_be_unfinished(self, object value, int depth) noexcept:
        """Once there is a cycle, an object that came before can lead to one that the reader will still be building."""
        for outer in self.enclosing[:depth]:
            self.has_cycle |= outer == <PyObject*>value
        return NEEDS_PICKLE if self.needs_whole and self.has_cycle else 0

    cdef int write_container(self, object value, int depth) except -1:
        # Hooks can change it, and so can other threads, so each item is held, and the size checked, on the way.
        cdef type kind = type(value)
        cdef Py_ssize_t size, count, written, position = 0
        cdef PyObject* pair[2]
        if isinstance(value, dict):
            self.mutable = True
            size = count = PyDict_Size(value)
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
            return NEEDS_PICKLE if count or PyDict_Size(value) != size else 0

        cdef uint8_t tag = tags.TUPLE if isinstance(value, tuple) else tags.LIST
        if kind is set or kind is frozenset:
            tag = tags.SET if kind is set else tags.FROZENSET
            value = list(value)
        self.mutable |= tag == tags.LIST or tag == tags.SET
        count = PySequence_Fast_GET_SIZE(value)
        self.write_count(tag, count)
        self.needs_whole += tag >= tags.SET
        while position < count and PySequence_Fast_GET_SIZE(value) == count:
            position += write_small(self, PySequence_Fast_ITEMS(value) + position, count - position)
            if position < count:
                held = <object>PySequence_Fast_ITEMS(value)[position]
                if self.write(held, depth):
                    return NEEDS_PICKLE
                position += 1
        self.needs_whole -= tag >= tags.SET
        return NEEDS_PICKLE if PySequence_Fast_GET_SIZE(value) != count else 0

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
                self.seen_numbers, self.seen_later = IdTable(), self.seen_later or []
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
