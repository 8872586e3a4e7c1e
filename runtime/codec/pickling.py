"""Pickle, for the values that the writer does not know."""

import io
import marshal
import pickle
import sys
from collections.abc import Callable
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from charmlike.runtime.codec.exceptions import reduce_exception
from charmlike.runtime.errors import ArgumentError, BacklogError

PLACEHOLDER = bytearray(1)
script_names: dict[str, object] = {}


def same(value: object) -> object:
    return value


def is_everywhere(definition: type | FunctionType) -> bool:
    """Whether every PE can find this class or function by its name."""
    outermost, *inner = definition.__qualname__.split(".")
    found = getattr(sys.modules.get(definition.__module__), outermost, None)
    if definition.__module__ == "__main__" and script_names.get(outermost) is not found:
        return False
    for name in inner:
        found = getattr(found, name, None)
    return found is definition


def note_script_names() -> None:
    """What the script has defined by the time the job starts is on every PE. What it defines later is on one."""
    script = vars(sys.modules["__main__"])
    script_names.update({name: value for name, value in script.items() if isinstance(value, type | FunctionType)})


class ByValue(Exception):
    """Pickling met a class or function that the receiver cannot look up."""


class Pickler(pickle.Pickler):
    """Leaves out what `travels_beside` the pickle: `loads` takes those as its `buffers`, and hands them back as is."""

    def __init__(self, travels_beside: Callable[[object], bool]) -> None:
        self.file = io.BytesIO()
        self.travels_beside = travels_beside
        self.beside: list[object] = []
        super().__init__(self.file, 5, buffer_callback=in_band)

    def pack(self, values: tuple[object, ...]) -> tuple[bytes, list[object]]:
        try:
            return self.attempt(self, values)
        except ByValue:
            return self.attempt(by_value_pickler()(self), values)

    def attempt(self, pickler: pickle.Pickler, values: tuple[object, ...]) -> tuple[bytes, list[object]]:
        try:
            pickler.dump(values)
            return self.file.getvalue(), self.beside
        except (ByValue, BacklogError):
            raise
        except Exception as error:
            raise ArgumentError(f"cannot send {culprit(values)}: {error}") from None
        finally:
            self.beside = []
            self.file.seek(0)
            self.file.truncate()
            pickler.clear_memo()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type | FunctionType):
            if value.__module__ == "builtins" or is_everywhere(value):
                return NotImplemented
            raise ByValue
        return self.reduce_instance(value)

    def reduce_instance(self, value: object) -> Any:
        if self.travels_beside(value):
            self.beside.append(value)
            return same, (pickle.PickleBuffer(PLACEHOLDER),)
        if isinstance(value, BaseException):
            return reduce_exception(value)
        return NotImplemented


def reduce_code(code: CodeType) -> tuple[Any, ...]:
    """cloudpickle would drop the file's name, which tracebacks need."""
    return marshal.loads, (marshal.dumps(code),)


def in_band(buffer: pickle.PickleBuffer) -> bool:
    return memoryview(buffer).obj is not PLACEHOLDER


@cache
def by_value_pickler() -> Callable[[Pickler], pickle.Pickler]:
    import cloudpickle

    class ByValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
        def __init__(self, plain: Pickler) -> None:
            super().__init__(plain.file, 5, buffer_callback=in_band)
            self.plain = plain

        def reducer_override(self, value: object) -> Any:
            if isinstance(value, CodeType):
                return reduce_code(value)
            if isinstance(value, type | FunctionType):
                return NotImplemented if is_everywhere(value) else super().reducer_override(value)
            return self.plain.reduce_instance(value)

    return ByValuePickler


def culprit(values: tuple[object, ...]) -> str:
    """Words for the first of the values that cannot be pickled."""
    for value in values:
        try:
            by_value_pickler()(Pickler(lambda _: False)).dump(value)
        except Exception:
            return f"a value of type {type(value).__qualname__}"
    return "a value"
