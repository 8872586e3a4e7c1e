"""The ways to combine contributions. Numbers follow Python's arithmetic, and arrays NumPy's, element by element."""

cimport cython
from libc.stdint cimport uint8_t

from charmlike.runtime.codec cimport tags
from charmlike.runtime.codec.arrays cimport (
    PLAIN_ARRAY,
    add_in_place,
    are_alike,
    copy_array,
    is_numpy_scalar,
    numpy_kind,
    small_numbers_as_array,
)
from charmlike.runtime.codec.codec cimport is_atom
from charmlike.runtime.codec.reader cimport Decoder, Reader, read, read_count
from charmlike.runtime.codec.writer cimport Writer

import sys
from array import array as typed_array
from operator import itemgetter

from charmlike.runtime.errors import CharmlikeError

NAMES = ("nop", "sum", "product", "max", "min", "logical_and", "logical_or", "logical_xor", "gather")
UFUNCS = (None, "add", "multiply", "maximum", "minimum", "logical_and", "logical_or", "logical_xor")

cdef dict modules = sys.modules
cdef dict custom = {}


cdef inline bint is_number(object value) noexcept:
    return type(value) is int or type(value) is float


cdef bint is_array(object value) except -1:
    return not is_atom(value) and "numpy" in modules and isinstance(value, modules["numpy"].ndarray)


@cython.final
cdef class Combiner(Encodable):
    """A reducer. A total of gather is a list of (key, value) pairs, and of a custom reducer a list of values."""

    def __cinit__(self, int operation, str name):
        self.operation = <Operation>operation
        self.name = name

    def __repr__(self):
        return f"Reducer.{self.name}"

    def __reduce__(self):
        return named, (self.name,)

    def __call__(self, values):
        """Combine a list, here and now."""
        if self.operation == CUSTOM:
            return self.function(values)
        raise CharmlikeError(f"{self} is for passing to reduce, not for calling")

    cdef int encode(self, Writer writer) except -1:
        writer.write_count(tags.REDUCER, self.operation)
        return writer.write_text(self.name) if self.operation == CUSTOM else 0

    cdef object capture(self, object data, Codec codec):
        """A contribution as a total of one, which is ours to change."""
        if self.operation == NOP:
            return None
        if self.operation == GATHER or self.operation == CUSTOM:
            return [codec.capture(data)]
        if self.operation <= MIN and is_number(data):
            return data
        if self.operation >= LOGICAL_AND and type(data) is bool:
            return data
        return self.capture_numbers(data, codec)

    cdef object capture_numbers(self, object data, Codec codec):
        cdef bint logical = self.operation >= LOGICAL_AND
        cdef bint counts = self.operation <= PRODUCT  # True + True is 2, which NumPy's bools would lose
        if (type(data) is list or type(data) is tuple) and self.operation != PRODUCT and not logical:
            vector = small_numbers_as_array(data)
            if vector is not None:
                return vector
        if numpy_kind(data) == PLAIN_ARRAY:
            data = copy_array(data)
        elif is_numpy_scalar(data) and data.dtype.kind in "biufc":
            data = data.item()
        elif isinstance(data, (list, tuple, typed_array)):
            from charmlike.runtime.reductions.vectors import as_vector
            vector = as_vector(data, self.operation == PRODUCT)
            data = codec.capture(data) if vector is None else vector
        else:
            data = codec.capture(data)
        if not is_array(data):
            if data is None and not logical:
                raise CharmlikeError(f"{self} needs data, and got None")
            return bool(data) if logical else int(data) if counts and type(data) is bool else data
        if logical:
            return data.astype(bool, copy=False, subok=type(data).__name__ != "WholeNumbers")
        return data.astype(int) if counts and data.dtype.kind == "b" else data

    cdef int check_shapes(self, object total, object more) except -1:
        if SUM <= self.operation <= LOGICAL_XOR and not (is_number(total) and is_number(more)):
            first, second = getattr(total, "shape", ()), getattr(more, "shape", ())
            if first != second:
                raise CharmlikeError(f"{self} cannot combine contributions of unequal shapes, {first} and {second}")
        return 0

    cdef object combine(self, object total, object more):
        if self.operation == NOP:
            return None
        if self.operation >= GATHER:
            (<list>total).extend(more)
            return total
        if not (is_number(total) and is_number(more)) and (are_alike(total, more) or is_array(total) or is_array(more)):
            return self.combine_arrays(total, more)
        if self.operation == SUM:
            return total + more
        if self.operation == PRODUCT:
            return total * more
        if self.operation == MAX or self.operation == MIN:
            if type(more) is float and more != more:
                return more  # as in an array, a NaN shows wherever it stands
            return more if (more > total if self.operation == MAX else more < total) else total
        if self.operation == LOGICAL_AND:
            return total and more
        return total or more if self.operation == LOGICAL_OR else total != more

    cdef object combine_arrays(self, object total, object more):
        cdef bint alike = are_alike(total, more)
        if alike and self.operation == SUM and add_in_place(total, more):
            return total
        numpy = modules["numpy"]
        if not alike:
            self.check_shapes(total, more)
            alike = type(total) is numpy.ndarray and type(more) is type(total) and total.dtype == more.dtype
        if self.function is None:
            self.function = getattr(numpy, UFUNCS[<int>self.operation])
        if alike and total.dtype.kind not in "SU":  # a sum of text needs more room
            return self.function(total, more, out=total)
        return numpy.asanyarray(self.function(total, more))

    cdef object condense(self, object total):
        """Make a total ready to be sent on."""
        return [self.function(total)] if self.operation == CUSTOM and len(<list>total) > 1 else total

    cdef object finish(self, object total):
        if self.operation == GATHER:
            (<list>total).sort(key=itemgetter(0))
            return [pair[1] for pair in <list>total]
        if self.operation == CUSTOM:
            result = self.function(total)
            return result if self.post is None else self.post(result)
        if is_number(total) or type(total).__name__ != "WholeNumbers":
            return total
        from charmlike.runtime.reductions.vectors import finished
        return finished(total)


cdef list builtin = [Combiner(operation, name) for operation, name in enumerate(NAMES)]


class Reducer:
    """The built-in reducers, and those added with `addReducer`."""

    nop, sum, product, max, min, logical_and, logical_or, logical_xor, gather = builtin

    @staticmethod
    def addReducer(func, pre=None, post=None):
        """Make `Reducer.<name of func>`. It must run on every PE. `func` combines a list of values, in stages."""
        name = func.__name__
        if hasattr(Reducer, name):
            raise CharmlikeError(f"there is already a reducer named {name}")
        cdef Combiner combiner = Combiner(CUSTOM, name)
        combiner.function, combiner.pre, combiner.post = func, pre, post
        custom[name] = combiner
        setattr(Reducer, name, combiner)


def custom_reducers():
    return [((<Combiner>added).function, (<Combiner>added).pre, (<Combiner>added).post) for added in custom.values()]


def install_reducers(reducers):
    for function, pre, post in reducers:
        if function.__name__ not in custom:
            Reducer.addReducer(function, pre, post)


def named(str name):
    if name not in custom and name not in NAMES:
        raise CharmlikeError(f"there is no reducer named {name} on this PE: Reducer.addReducer must run on every PE")
    return getattr(Reducer, name)


cdef Combiner as_combiner(object reducer):
    if type(reducer) is Combiner:
        return <Combiner>reducer
    if reducer is None:
        return <Combiner>builtin[<int>NOP]
    cdef Combiner added = custom.get(getattr(reducer, "__name__", None))
    if added is None or added.function is not reducer:
        raise CharmlikeError(f"{reducer!r} is not a reducer: use Reducer.sum or the like, or Reducer.addReducer first")
    return added


cdef class ReducerDecoder(Decoder):
    def __cinit__(self, Codec codec):
        codec.register(tags.REDUCER, self)

    cdef object decode(self, Reader reader, uint8_t tag):
        cdef int operation = read_count(reader)
        return named(read(reader)) if operation == CUSTOM else builtin[operation]
