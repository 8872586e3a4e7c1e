"""Pickle, for the values that the writer does not know."""

from charmlike.runtime.codec.definitions cimport portable_name

import io
import marshal
import pickle
from functools import cache
from types import CodeType, FunctionType

from charmlike.runtime.codec.exceptions import reduce_exception
from charmlike.runtime.errors import ArgumentError, BacklogError


cdef extern from "Python.h":
    enum:
        Py_TPFLAGS_IMMUTABLETYPE

PLACEHOLDER = bytearray(1)
cdef object first_reducer = None


def reduce_first_with(reducer):
    """For a time, offer every object to that function, which may return NotImplemented."""
    global first_reducer
    first_reducer = reducer


def same(value):
    return value


class ByValue(Exception):
    """Pickling met a class or function that the receiver cannot look up."""


class Pickler(pickle.Pickler):
    """Leaves out what `travels_beside` the pickle: `loads` takes those as its `buffers`, and hands them back as is."""

    def __init__(self, travels_beside):
        self.file = io.BytesIO()
        self.travels_beside = travels_beside
        self.beside = []
        self.followed = {}
        super().__init__(self.file, 5, buffer_callback=in_band)

    def pack(self, values, followed=()):
        """`followed` has the recipes that hooks have given already, by the ids of their objects."""
        try:
            return self.attempt(self, values, followed)
        except ByValue:
            return self.attempt(by_value_pickler()(self), values, followed)

    def attempt(self, pickler, values, followed):
        self.followed.update(followed)
        try:
            pickler.dump(values)
            return self.file.getvalue(), self.beside
        except (ByValue, BacklogError):
            raise
        except Exception as error:
            refusal = ArgumentError(f"cannot send {culprit(values)}: {error}")
            refusal.cause = f"{type(error).__name__}: {error}"
            raise refusal from None
        finally:
            self.beside = []
            self.followed.clear()
            self.file.seek(0)
            self.file.truncate()
            pickler.memo = {}  # `clear_memo` would go over the table of the longest pickle so far

    def reducer_override(self, value):
        if first_reducer is not None and (reduced := first_reducer(value)) is not NotImplemented:
            return reduced
        if isinstance(value, (type, FunctionType)):
            if value.__module__ == "builtins" or portable_name(value) is not None:
                return NotImplemented
            raise ByValue
        return self.reduce_instance(value)

    def reduce_instance(self, value):
        if self.travels_beside(value):
            self.beside.append(value)
            return same, (pickle.PickleBuffer(PLACEHOLDER),)
        if isinstance(value, BaseException):
            return reduce_exception(value)
        # Once only: if its arguments lead back to the object, pickle asks again, and needs ones that it has not begun.
        if self.followed and id(value) in self.followed:
            return self.followed.pop(id(value)).reduced()
        return NotImplemented


def reduce_code(code):
    """cloudpickle would drop the file's name, which tracebacks need."""
    return marshal.loads, (marshal.dumps(code),)


cdef bint is_compiled(object definition) except -1:
    """The receiver could not rebuild such a class from its parts. cloudpickle has names for the built-in ones."""
    is_immutable = isinstance(definition, type) and definition.__flags__ & Py_TPFLAGS_IMMUTABLETYPE
    return is_immutable and definition.__module__ != "builtins"


def in_band(buffer):
    return memoryview(buffer).obj is not PLACEHOLDER


@cache
def by_value_pickler():
    import cloudpickle

    class ByValuePickler(cloudpickle.Pickler):
        def __init__(self, plain):
            super().__init__(plain.file, 5, buffer_callback=in_band)
            self.plain = plain

        def reducer_override(self, value):
            if first_reducer is not None and (reduced := first_reducer(value)) is not NotImplemented:
                return reduced
            if isinstance(value, CodeType):
                return reduce_code(value)
            if isinstance(value, (type, FunctionType)):
                by_name = portable_name(value) or is_compiled(value)
                return NotImplemented if by_name else super().reducer_override(value)
            return self.plain.reduce_instance(value)

    return ByValuePickler


def culprit(values):
    """Words for the first of the values that cannot be pickled."""
    for value in values:
        try:
            by_value_pickler()(Pickler(lambda _: False)).dump(value)
        except Exception:
            return f"a value of type {type(value).__qualname__}"
    return "a value"
