"""Arguments and results, each encoded by itself so that no two tasks share an object.

A pickle for each would cost more than a tiny task. So a module's functions and classes travel as their names, and a
record (a dataclass or named tuple of numbers and text, say) as its class's name and its fields.
"""

cimport cython

from charmlike.runtime.codec.codec cimport is_atom

import copyreg
from importlib import import_module

from charmlike.runtime.codec.pickling import is_everywhere

cdef enum Form:
    VALUE
    RECORD

cdef enum:
    MOST_CLASSES = 1024  # remembered, since a program may make them without end


cdef bint pickles_plainly(cls) except -1:
    """Whether pickle would just make an instance and fill its `__dict__`."""
    return (
        all([getattr(cls, name) is getattr(object, name) for name in ("__reduce_ex__", "__reduce__", "__getstate__")])
        and not hasattr(cls, "__setstate__")
        and cls.__module__ != "builtins"
        and not issubclass(cls, type)
        and cls not in copyreg.dispatch_table
    )


@cython.final
cdef class Items:
    def __cinit__(self):
        self.names = {}
        self.places = {}
        self.plain = {}

    cdef str name(self, object definition):
        """What `find` takes on any PE, or None."""
        cdef str name = self.names.get(definition)
        if name is None:
            if not (definition.__qualname__.isidentifier() and is_everywhere(definition)):
                return None
            name = self.names[definition] = f"{definition.__module__} {definition.__qualname__}"
        module, attribute = self.places.get(name) or place_of(name, self.places)
        return name if getattr(module, attribute, None) is definition else None

    cdef object find(self, str name):
        module, attribute = self.places.get(name) or place_of(name, self.places)
        return getattr(module, attribute)

    cdef tuple as_record(self, object value):
        cls = type(value)
        plain = self.plain.get(cls) if type(cls) is type else False
        if plain is None:
            if len(self.plain) == MOST_CLASSES:
                self.plain.clear()
            plain = self.plain[cls] = pickles_plainly(cls) and self.name(cls) is not None
        if not plain:
            return None
        try:
            make, args, state, list_items, dict_items = value.__reduce_ex__(5)
        except Exception:
            return None  # the codec will say what is wrong
        if make is not copyreg.__newobj__ or list_items is not None or dict_items is not None:
            return None
        if state is not None and type(state) is not dict:
            return None
        args = (<tuple>args)[1:]
        for field in <tuple>args:
            if not is_atom(field):
                return None
        if state is not None:
            for key, field in (<dict>state).items():
                if not is_atom(key) or not is_atom(field):
                    return None
        name = self.name(cls)
        return None if name is None else (name, args, state)

    cdef int write(self, Writer writer, object value) except -1:
        record = None if is_atom(value) else self.as_record(value)
        writer.write_tag(VALUE if record is None else RECORD)
        return writer.write_value(value if record is None else record)

    cdef object read(self, Reader reader):
        cdef char form = reader.cursor[0]
        reader.cursor += 1
        if form == VALUE:
            return reader.read_value()
        name, args, state = <tuple>reader.read_value()
        cls = self.find(name)
        value = cls.__new__(cls, *args)
        if state:
            value.__dict__.update(state)
        return value


cdef tuple place_of(str name, dict places):
    module, attribute = name.split()
    places[name] = import_module(module), attribute
    return places[name]
