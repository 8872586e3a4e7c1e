"""Classes and functions that can travel by name."""

import sys
from importlib import import_module
from types import FunctionType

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


cdef str portable_global(object value, str name):
    """The same for another object, which says that it is the global of that name."""
    module = getattr(value, "__module__", "builtins")
    if type(module) is not str or module == "__main__" or module not in sys.modules:
        return None
    name = f"{module} {name}"
    return name if find(name) is value else None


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
