"""Exceptions that arrive whole, whatever their constructors and attributes."""

import contextlib
import pickle
from typing import Any


def reduce_exception(error: BaseException) -> Any:
    """Pickle calls the constructor with `args`. That fails, or garbles the message, if it takes anything else."""
    with contextlib.suppress(Exception):
        copy = pickle.loads(pickle.dumps(error, 5))
        if type(copy) is type(error) and str(copy) == str(error):
            return NotImplemented
    state = {name: sendable(value) for name, value in vars(error).items()}
    if isinstance(error, OSError):  # keeps these outside its __dict__
        state |= {name: value for name in ("errno", "strerror", "filename") if (value := getattr(error, name))}
    return rebuild, (type(error), tuple(map(sendable, error.args)), state)


def sendable(value: object) -> object:
    """The value, or else its description."""
    from charmlike.runtime.codec.pickling import Pickler

    try:
        pickle.loads(Pickler(lambda _: False).pack((value,))[0])
    except Exception:
        return repr(value)
    return value


def rebuild(kind: type[BaseException], args: tuple[object, ...], state: dict[str, object]) -> BaseException:
    builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException))
    error = builtin.__new__(kind, *args)
    error.args = args
    for name, value in state.items():
        object.__setattr__(error, name, value)
    return error


class Whole:
    """Unpickles as the exception, with any pickler."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> Any:
        reduced = reduce_exception(self.error)
        return (next, (iter([self.error]),)) if reduced is NotImplemented else reduced
