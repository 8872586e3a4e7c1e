"""Carrying a caller's code and data to the PEs, and a result back.

Code from a module that a PE can import travels by name. The rest (a script, a notebook, some test modules) travels by
value, and is installed in a module of the same name on the PE, so that it behaves as if that module had run there.
"""

import linecache
import os
import pickle
import sys
import threading
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from charmlike.runtime.codec.exceptions import reduce_exception
from charmlike.runtime.codec.pickling import reduce_code

Definitions = list[Any]  # the classes and functions that travelled by value, in the same order on both sides

_by_value_registry = threading.Lock()  # cloudpickle has one for the whole process


def send(file: IO[bytes], cargo: object) -> Definitions:
    pickle.dump(sys.path, file)
    pickler = _Outbound(file)
    with _by_value_registry:
        try:
            pickler.dump(cargo)
            # The definitions are only references here, to what the first dump wrote.
            pickler.dump((list(pickler.definitions), pickler.names, pickler.sources))
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)
    return pickler.definitions


def receive(file: IO[bytes]) -> tuple[Any, Definitions]:
    sys.path[:] = pickle.load(file)
    unpickler = pickle.Unpickler(file)
    cargo = unpickler.load()
    definitions, names, sources = unpickler.load()
    for filename, lines in sources.items():
        linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
    for (module, name), definition in names.items():
        _namespace(module)[name] = definition
    return cargo, definitions


def send_back(file: IO[bytes], result: object, definitions: Definitions) -> None:
    _Homebound(file, definitions).dump(result)


def receive_back(file: IO[bytes], definitions: Definitions) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == (__name__, _callers_own.__name__):
                return definitions.__getitem__
            found = super().find_class(module, name)
            # The runtime pickles an error's class by value. cloudpickle sees that it is ours, yet refills it.
            if module.startswith("cloudpickle") and name == "_class_setstate":
                return lambda cls, state: cls if any(cls is own for own in definitions) else found(cls, state)
            return found

    return Unpickler(file).load()


class _Outbound(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, protocol=5)
        self.definitions: Definitions = []
        self.names: dict[tuple[str, str], object] = {}  # those that stand at the top level of their modules
        self.sources: dict[str, list[str]] = {}  # of code that is in no file, such as a notebook's cells
        self.registered: list[ModuleType] = []
        self._considered: set[str] = set()

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, CodeType):
            name = thing.co_filename
            if name not in self.sources and not os.path.exists(name):
                self.sources[name] = linecache.getlines(name)
            return reduce_code(thing)
        if not isinstance(thing, type | FunctionType):
            return _reduce_instance(thing)
        self._consider(thing.__module__)
        reduced = super().reducer_override(thing)
        if reduced is not NotImplemented:
            self.definitions.append(thing)
            module, name = sys.modules.get(thing.__module__), thing.__qualname__
            if module and id(vars(module)) in self.globals_ref and vars(module).get(name) is thing:
                self.names[module.__name__, name] = thing
        return reduced

    def _consider(self, name: str) -> None:
        module = sys.modules.get(name)
        if module is None or name in self._considered:
            return
        self._considered.add(name)
        if name != "__main__" and _importable(module):
            return
        self.globals_ref[id(vars(module))] = _Namespace(name)
        if name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)


def _importable(module: ModuleType) -> bool:
    """Whether a PE can get this module by importing it, without calling `charmlike.run` again as it does."""
    spec = module.__spec__
    if getattr(spec, "_initializing", False):
        return False
    if not str(getattr(module, "__file__", "")).endswith(".py") or (spec and spec.origin == "frozen"):
        return True
    steps = module.__name__.split(".")
    path = None
    for depth in range(1, len(steps) + 1):
        specs = (finder.find_spec(".".join(steps[:depth]), path) for finder in sys.meta_path)
        if (spec := next(filter(None, specs), None)) is None:
            return False
        path = spec.submodule_search_locations or []
    return spec is not None and spec.origin == module.__file__


class _Namespace:
    """Stands for a module's globals, and arrives as those of the PE's module of that name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return _namespace, (self._name,)


def _namespace(name: str) -> dict[str, Any]:
    package = name.partition(".")[0]
    if package not in sys.modules and find_spec(package) is None:  # pickling by name imports it
        sys.modules[package] = ModuleType(package)
    return vars(sys.modules.setdefault(name, ModuleType(name)))


class _Homebound(cloudpickle.Pickler):  # type: ignore[misc]
    """Refers to the caller's own definitions, in place of sending copies of them."""

    def __init__(self, file: IO[bytes], definitions: Definitions) -> None:
        super().__init__(file, protocol=5)
        self._positions = {id(definition): position for position, definition in enumerate(definitions)}

    def reducer_override(self, thing: object) -> Any:
        if id(thing) in self._positions:
            return _callers_own, (self._positions[id(thing)],)
        return super().reducer_override(thing) if isinstance(thing, type | FunctionType) else _reduce_instance(thing)


def _reduce_instance(thing: object) -> Any:
    return reduce_exception(thing) if isinstance(thing, BaseException) else NotImplemented


def _callers_own(position: int) -> Any:
    raise pickle.UnpicklingError("only the caller of charmlike.run can load this")
