"""Which classes have instances too plain to need pickle, and what pickle would do with them."""

cimport cython
from cpython.object cimport Py_TPFLAGS_HEAPTYPE, PyObject

from charmlike.runtime.codec.definitions cimport MOST_REMEMBERED

import copyreg
import sys
from enum import Enum
from types import MemberDescriptorType


cdef extern from "Python.h":
    ctypedef struct VersionedType "PyTypeObject":
        unsigned int tp_version_tag  # 0 from a change to the class or a base, until a look-up gives it a new one
    ctypedef struct MadeType "PyTypeObject":
        void* tp_new
        void* tp_init
    PyObject* _PyType_Lookup(VersionedType* cls, object name)

cdef tuple PICKLING_HOOKS = ("__reduce__", "__reduce_ex__", "__getnewargs_ex__")
cdef tuple STATE_HOOKS = ("__getstate__", "__setstate__")
cdef tuple OTHER_HOOKS = ("__new__", "__getnewargs__", "__getattr__", "__getattribute__", "__setattr__")
cdef dict STANDARD_CLASSES = {
    "builtins": ("int", "range", "slice"),
    "collections": ("Counter", "OrderedDict", "defaultdict", "deque"),
    "datetime": ("date", "datetime", "time", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
    "pathlib": ("PosixPath", "PurePosixPath"),
}
cdef dict registered = copyreg.dispatch_table
cdef dict shapes = {}


class Bare:
    pass


@cython.final
cdef class Shape:
    def __cinit__(self, cls):
        self.cls = cls
        self.is_registered = cls in registered
        if issubclass(cls, BaseException):
            self.kind = ERROR
        elif self.is_registered:
            self.kind = HOOKED
        elif is_standard(cls):
            self.kind = STANDARD
        elif hasattr(cls, "__getattr__") or not inherits(cls, PICKLING_HOOKS):
            self.kind = HOOKED
        elif issubclass(cls, tuple):
            self.kind = FIELDS if is_named_tuple(cls) else HOOKED
        elif hasattr(cls, "__getnewargs__") or not is_written_in_python(cls):
            self.kind = HOOKED
        elif cls.__dictoffset__:
            self.kind = ATTRIBUTES if has_only_dict(cls) else HOOKED
        else:
            self.slots = saved_slots(cls)
            self.kind = HOOKED if self.slots is None else SLOTS
        names = PICKLING_HOOKS + STATE_HOOKS + OTHER_HOOKS + (self.slots or ())
        self.members = {name: member_of(cls, name) for name in names}


cdef Shape shape_of(object cls):
    shape = shapes.get(cls)
    if shape is None or not still_fits(<Shape>shape, cls):
        if len(shapes) == MOST_REMEMBERED:
            shapes.clear()
        shape = shapes[cls] = Shape(cls)
    return <Shape>shape


cdef bint is_plain_error(object error) except -1:
    """Whether it is nothing but its class and some text or numbers, and so needs no trial of pickling."""
    cls = type(error)
    cdef MadeType* own = <MadeType*>cls
    cdef MadeType* base = <MadeType*>BaseException
    if own.tp_new != base.tp_new or own.tp_init != base.tp_init or cls in registered:
        return False
    if cls.__reduce__ is not BaseException.__reduce__ or cls.__reduce_ex__ is not object.__reduce_ex__:
        return False
    if cls.__setstate__ is not BaseException.__setstate__ or error.__dict__:  # looking gives it an empty state
        return False
    return all([type(arg) in (str, int, float) for arg in error.args])


cdef bint still_fits(Shape shape, object cls) except -1:
    """Most changes to a class, such as counting its instances, do not matter."""
    if shape.cls is not cls or shape.is_registered != (cls in registered):
        return False
    if not shape.version or shape.version != (<VersionedType*>cls).tp_version_tag:
        for name, member in shape.members.items():
            if member_of(cls, name) is not member:
                return False
        shape.version = (<VersionedType*>cls).tp_version_tag
    return True


cdef object member_of(object cls, object name):
    cdef PyObject* found = _PyType_Lookup(<VersionedType*>cls, name)
    return None if found == NULL else <object>found


cdef bint inherits(object cls, tuple names) except -1:
    return all([getattr(cls, name, None) is getattr(object, name, None) for name in names])


cdef bint is_written_in_python(object cls) except -1:
    return all([base is object or base.__flags__ & Py_TPFLAGS_HEAPTYPE for base in cls.__mro__])


cdef bint is_standard(object cls) except -1:
    if issubclass(cls, Enum):
        return getattr(cls.__reduce_ex__, "__module__", None) == "enum"
    module = str(cls.__module__).partition(".")[0]
    name = cls.__name__
    return name in STANDARD_CLASSES.get(module, ()) and getattr(sys.modules.get(module), name, None) is cls


cdef bint is_named_tuple(object cls) except -1:
    maker = next(base for base in cls.__mro__ if "__getnewargs__" in vars(base))
    is_generated = getattr(cls.__new__, "__module__", None) == f"namedtuple_{maker.__name__}"
    return is_generated and "_fields" in vars(maker) and not cls.__dictoffset__ and inherits(cls, STATE_HOOKS)


cdef bint has_only_dict(object cls) except -1:
    is_bare = cls.__basicsize__ == Bare.__basicsize__ and cls.__dictoffset__ == Bare.__dictoffset__
    return is_bare and inherits(cls, STATE_HOOKS) and not any([vars(base).get("__slots__") for base in cls.__mro__])


cdef tuple saved_slots(object cls):
    """None unless they are all that an instance has, and pickle would reach them without the user's code."""
    if not inherits(cls, ("__getattribute__",)) or cls.__itemsize__:
        return None
    names = tuple(copyreg._slotnames(cls))
    if cls.__basicsize__ != object.__basicsize__ + sizeof(void*) * (len(names) + (cls.__weakrefoffset__ > 0)):
        return None
    if not all([type(getattr(cls, name)) is MemberDescriptorType for name in names]):
        return None
    # A frozen dataclass has hooks only to get past its own __setattr__.
    if all([getattr(getattr(cls, hook, None), "__module__", None) == "dataclasses" for hook in STATE_HOOKS]):
        return names if set(names) == {field.name for field in sys.modules["dataclasses"].fields(cls)} else None
    return names if inherits(cls, (*STATE_HOOKS, "__setattr__")) else None
