"""Where Charm4py programs look for these names."""

from charmlike.runtime.errors import NotThreadedError
from charmlike.runtime.sync.futures import Future

__all__ = ["Future", "NotThreadedError"]
