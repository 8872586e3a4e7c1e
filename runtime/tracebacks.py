"""Tracebacks that show the user's frames and none of ours."""

import os
from types import FrameType
from typing import TYPE_CHECKING, Any

from charmlike.runtime.errors import CharmlikeError

if TYPE_CHECKING:
    from traceback import TracebackException

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def is_ours(filename: str) -> bool:
    # Compiled modules give their source's path from the top of the checkout.
    return filename.startswith(PACKAGE) or (filename.startswith("charmlike/") and filename.endswith((".pyx", ".pxd")))


def is_our_bug(error: BaseException) -> bool:
    """For an error that none of the user's code was near."""
    return not isinstance(error, CharmlikeError | OSError) and not hasattr(error, "__notes__")


def summarize(error: BaseException) -> "TracebackException":
    from traceback import TracebackException

    summary = TracebackException.from_exception(error)
    unvisited = [summary]
    while unvisited:
        part = unvisited.pop()
        users = [frame for frame in part.stack if not is_ours(frame.filename)]
        if users or part is not summary or not is_our_bug(error):
            part.stack[:] = users
        unvisited += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    return summary


def format_error(error: BaseException) -> str:
    return "".join(summarize(error).format())


def user_frames(frame: FrameType | None) -> list[tuple[str, int, str]]:
    """The file, line and function of each of the user's frames, outermost first."""
    frames = []
    while frame is not None:
        if not is_ours(frame.f_code.co_filename):
            frames.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return frames[::-1]


class Raised:
    """Stands in a message for an exception, which arrives knowing where it was raised."""

    def __init__(self, error: BaseException, where: str, pe: int) -> None:
        summary = summarize(error)
        self.error = error.with_traceback(None)
        self.stacktrace = pe, "".join(summary.format())
        self.note = f"Raised in {where} on PE {pe}:\n{''.join(summary.stack.format())}".rstrip(":\n")
        cause = summary.__cause__ or (None if summary.__suppress_context__ else summary.__context__)
        if cause is not None:
            self.note += f"\nwhile handling:\n{''.join(cause.format()).rstrip()}"

    def __reduce__(self) -> tuple[Any, ...]:
        return with_origin, (self.error, self.stacktrace, self.note)


def with_origin(error: BaseException, stacktrace: tuple[int, str], note: str) -> BaseException:
    vars(error).setdefault("remote_stacktrace", stacktrace)
    vars(error).setdefault("__notes__", []).append(note)
    return error
