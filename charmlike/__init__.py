"""A message-driven parallel runtime for Python in the style of Charm++."""

from typing import TYPE_CHECKING, Any

from charmlike import threads
from charmlike.charm import charm, readonlies, register
from charmlike.runtime.chares.chare import Array, ArrayMap, Chare, Group
from charmlike.runtime.chares.marks import coro, when
from charmlike.runtime.chares.proxy import Proxy
from charmlike.runtime.errors import (
    ArgumentError,
    BacklogError,
    ChareIndexError,
    CharmlikeError,
    LinkError,
    NotThreadedError,
    UnknownMethodError,
    WindowBoundsError,
    WindowError,
)
from charmlike.runtime.reductions.reducers import Reducer
from charmlike.runtime.sync.channels import Channel
from charmlike.runtime.sync.futures import Future

threaded = coro

__all__ = [
    "ArgumentError",
    "Array",
    "ArrayMap",
    "BacklogError",
    "Channel",
    "Chare",
    "ChareIndexError",
    "CharmlikeError",
    "Future",
    "Group",
    "LinkError",
    "NotThreadedError",
    "Proxy",
    "Reducer",
    "UnknownMethodError",
    "Window",
    "WindowBoundsError",
    "WindowError",
    "charm",
    "coro",
    "readonlies",
    "register",
    "threaded",
    "threads",
    "when",
]

if TYPE_CHECKING:
    from charmlike.launch.call.run import run as run
    from charmlike.windows import Window
else:

    def __getattr__(name: str) -> Any:
        if name == "run":  # PEs have no use for the launcher
            from charmlike.launch.call.run import run

            return run
        if name == "Window":
            from charmlike.windows import Window

            return Window
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), "run", "Window"})
