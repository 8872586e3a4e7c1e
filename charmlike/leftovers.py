"""Finishing the files that a program leaves open.

Python cannot see through the runtime's records, and suspended coroutines are never unwound. So it would end without
closing what they reach, and a file such as a gzip one is whole only once it is closed.
"""

import _io
import atexit
import gc
import io
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from charmlike.runtime.chares.chare import Chare
from charmlike.runtime.pe import Pe

WHOLE_ONCE_FLUSHED = (io.FileIO, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper, io.BytesIO, io.StringIO)

modules_kept: list[ModuleType] = []


class LastStep:
    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def __del__(self) -> None:
        self.action()


def release(pe: Pe) -> None:
    for collection in pe.directory.collections.values():
        collection.release_chares()
    flush_all()  # now, in case the PE is killed in an atexit handler


@atexit.register  # on import, so that it runs after the program's own handlers
def flush_all() -> None:
    if modules_kept:  # so this process has been a PE
        flush(instances(_io._IOBase))


def finish_at_exit() -> None:
    """When atexit handlers have run and threads have stopped, Python empties the modules that are still referred to.

    It takes the last in `sys.modules` first, so these three steps come while the libraries are whole.
    """
    steps = {
        f"{__name__}.files": module_that_ends_with(close_files),
        "__main__": sys.modules.pop("__main__"),
        f"{__name__}.chares": module_that_ends_with(empty_chares),
    }
    sys.modules.update(steps)
    modules_kept.extend(steps.values())


def module_that_ends_with(action: Callable[[], None]) -> ModuleType:
    module = ModuleType(action.__name__)
    vars(module)["step"] = LastStep(action)
    return module


def empty_chares() -> None:
    """Those that a suspended coroutine or a timer still holds. One with a finalizer may yet need its attributes."""
    for chare in instances(Chare):
        if not hasattr(type(chare), "__del__"):
            vars(chare).clear()


def close_files() -> None:
    """Ordinary ones stay open, for the finalizers that are still to run.

    Python aborts here on a file that a daemon thread is using, so no other is touched without need.
    """
    files = instances(_io._IOBase)
    if unfinished := [file for file in files if needs_closing(file)]:
        flush(files)
        for file in unfinished:
            with suppress(Exception):
                file.close()
        flush(files)


def needs_closing(file: Any) -> bool:
    with suppress(Exception):
        return not isinstance(file, WHOLE_ONCE_FLUSHED) and not file.closed and file.writable()
    return False


def flush(files: list[Any]) -> None:
    for file in files:
        with suppress(Exception):
            file.flush()


def instances(cls: type) -> list[Any]:
    return [found for found in gc.get_objects() if issubclass(type(found), cls)]
