"""Classes and functions: which can travel by name, and which classes have instances too plain to need pickle."""

import copyreg
import sys
from importlib import import_module
from types import FunctionType

cdef enum:
    MOST_REMEMBERED = 1024  # a program may make classes without end

cdef tuple PICKLING_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs_ex__")
cdef dict shapes = {}
cdef dict names = {}
cdef dict places = {}

script_names = {}


def note_script_names():
    """What the script has defined by the time the job starts is on every PE. What it defines later is on one."""
    script = vars(sys.modules["__main__"])
    script_names.update({name: value for name, value in script.items() if isinstance(value, (type, FunctionType))})


def is_everywhere(definition):
    """Whether every PE can find this class or function by its name."""
    return portable_name(definition) is not None


cdef str portable_name(object definition):
    """What `look_up` takes on any PE, or None."""
    cdef str name = names.get(definition)
    if name is not None and find(name) is definition:
        return name
    module = definition.__module__
    if module not in sys.modules:
        return None
    if module == "__main__":
        outermost = definition.__qualname__.partition(".")[0]
        if script_names.get(outermost) is not getattr(sys.modules[module], outermost, None):
            return None
    name = f"{module} {definition.__qualname__}"
    if find(name) is not definition:
        return None
    if len(names) == MOST_REMEMBERED:
        names.clear()
    names[definition] = name
    return name


cdef object find(str name):
    place = places.get(name)
    if place is None:
        module, _, path = name.partition(" ")
        place = module, path.split(".")
        if len(places) == MOST_REMEMBERED:
            places.clear()
        places[name] = place
    found = sys.modules.get((<tuple>place)[0]) or import_module((<tuple>place)[0])
    for attribute in <list>(<tuple>place)[1]:
        found = getattr(found, attribute, None)
    return found


cdef object look_up(str name):
    found = find(name)
    if found is None:
        raise AttributeError(f"{name.replace(' ', '.')} is defined on the sender's PE, but not on this one")
    return found


cdef Shape shape_of(object cls) except? OPAQUE:
    shape = shapes.get(cls)
    if shape is None:
        if len(shapes) == MOST_REMEMBERED:
            shapes.clear()
        shape = shapes[cls] = <int>work_out_shape(cls)
    return <Shape><int>shape


cdef Shape work_out_shape(object cls) except? OPAQUE:
    if cls in copyreg.dispatch_table or hasattr(cls, "__getattr__"):
        return OPAQUE
    for hook in PICKLING_HOOKS:
        if getattr(cls, hook, None) is not getattr(object, hook, None):
            return OPAQUE
    if issubclass(cls, tuple):
        maker = next(base for base in cls.__mro__ if "__getnewargs__" in vars(base))
        return FIELDS if "_fields" in vars(maker) and not cls.__dictoffset__ else OPAQUE
    is_bare = cls.__basicsize__ == Bare.__basicsize__ and cls.__dictoffset__ == Bare.__dictoffset__
    has_slots = any([vars(base).get("__slots__") for base in cls.__mro__])
    is_python = all([base is object or base.__flags__ & HEAP_TYPE for base in cls.__mro__])
    return ATTRIBUTES if is_bare and is_python and not has_slots and not hasattr(cls, "__getnewargs__") else OPAQUE


HEAP_TYPE = 1 << 9


class Bare:
    pass
