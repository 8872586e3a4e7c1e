"""Pickle's recipes: what an object's `__reduce_ex__` says of how to make it, and making it so."""

cimport cython
from cpython.iterator cimport PyIter_Check

import copyreg
from collections import Counter, defaultdict
from sys import intern

cdef dict registered = copyreg.dispatch_table
cdef object new_object = copyreg.__newobj__


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Recipe:
    def reduced(self):
        """As the hook gave it."""
        maker, args = (new_object, (self.maker, *self.args)) if self.is_bare else (self.maker, self.args)
        items = None if self.items is None else iter(self.items)
        pairs = None if self.pairs is None else zip(self.pairs[::2], self.pairs[1::2])
        return maker, args, self.state, items, pairs


cdef object recipe_for(object value):
    """Or the name of the global that it is; or None, if pickle must do the work, or say what is wrong."""
    cdef Recipe recipe
    if (type(value) is Counter or type(value) is defaultdict) and type(value) not in registered:
        recipe = Recipe.__new__(Recipe)
        recipe.maker, recipe.args = type(value), () if type(value) is Counter else (value.default_factory,)
        recipe.pairs = value  # a copy takes time, and every item in it would look shared
        return recipe
    try:
        if type(value) is int:
            reduced = int, (hex(value), 16)
        else:
            reducer = registered.get(type(value))
            reduced = value.__reduce_ex__(5) if reducer is None else reducer(value)
        if type(reduced) is str:
            return reduced
        return from_parts(value, <tuple>reduced) if type(reduced) is tuple else None
    except Exception:
        return None


cdef Recipe from_parts(object value, tuple parts):
    cdef Py_ssize_t at, count = len(parts)
    if not 2 <= count <= 5 or not callable(parts[0]) or type(parts[1]) is not tuple:
        return None
    for at in range(3, count):
        if parts[at] is not None and not PyIter_Check(parts[at]):
            return None
    cdef Recipe recipe = Recipe.__new__(Recipe)
    recipe.maker, recipe.args = parts[0], parts[1]
    if recipe.maker is new_object:
        if not recipe.args or recipe.args[0] is not value.__class__:
            return None
        recipe.maker, recipe.args, recipe.is_bare = recipe.args[0], recipe.args[1:], True
    if count > 2:
        recipe.state = parts[2]
    if count > 3 and parts[3] is not None:
        recipe.items = list(parts[3])
    if count > 4 and parts[4] is not None:
        recipe.pairs = pairs = []
        for pair in parts[4]:
            if not isinstance(pair, tuple):
                return None
            key, item = pair
            pairs.append(key)
            pairs.append(item)
    return recipe


cdef int add_items(object value, list items) except -1:
    extend = getattr(value, "extend", None) if items else None
    if extend is None:
        for item in items:
            value.append(item)
    else:
        extend(items)
    return 0


cdef int add_pairs(object value, object pairs) except -1:
    cdef Py_ssize_t at
    if type(pairs) is dict:
        value.update(pairs)
        return 0
    for at in range(0, len(<list>pairs), 2):
        value[(<list>pairs)[at]] = (<list>pairs)[at + 1]
    return 0


cdef int set_state(object value, object state) except -1:
    setter = getattr(value, "__setstate__", None)
    if setter is not None:
        setter(state)
        return 0
    slots = None
    if isinstance(state, tuple) and len(state) == 2:
        state, slots = state
    if state is not None:
        attributes = value.__dict__
        for name, item in dict.items(state):
            attributes[intern(name) if type(name) is str else name] = item
    if slots is not None:
        for name, item in dict.items(slots):
            setattr(value, name, item)
    return 0
