"""The errors that the runtime raises for a program's mistakes."""

from collections.abc import Iterable


class CharmlikeError(Exception):
    """The program used the runtime in a way that cannot work."""

    __module__ = "charmlike"

    @property
    def message(self) -> str:
        return str(self)


class NotThreadedError(CharmlikeError):
    """Something had to wait, and was not in a coroutine."""

    __module__ = "charmlike"


class BacklogError(CharmlikeError, MemoryError):
    """Undelivered messages fill the memory set aside for them."""

    __module__ = "charmlike"


class LinkError(CharmlikeError, ConnectionError):
    """Messages cannot reach another host."""

    __module__ = "charmlike"


class ChareIndexError(CharmlikeError, IndexError):
    """No member of the collection can have this index."""

    __module__ = "charmlike"


class UnknownMethodError(CharmlikeError, AttributeError):
    """The chare's class has no such remote method."""

    __module__ = "charmlike"


class ArgumentError(CharmlikeError, TypeError):
    """The arguments do not fit the method, or cannot be sent."""

    __module__ = "charmlike"


class WindowError(CharmlikeError):
    """A window was used in a way that cannot work."""

    __module__ = "charmlike"


class WindowBoundsError(WindowError, IndexError):
    """An operation would reach outside its target's memory."""

    __module__ = "charmlike"


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """The end of a message about a name that may be misspelt."""
    from difflib import get_close_matches

    return "".join(f"; did you mean {name!r}?" for name in get_close_matches(wrong, list(known), n=1))
