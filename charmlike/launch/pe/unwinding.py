"""Ending a PE's program from a signal handler, so that its `finally` blocks and atexit handlers run whole."""

import signal
import sys
from types import FrameType

from charmlike.launch import wire
from charmlike.launch.timing import TIME_TO_RETURN

_unwinding = False
_ended = False


def unwind(status: int, frame: FrameType | None) -> None:
    """Raise SystemExit, unless the program is already on its way out: that would cut its cleaning up short."""
    global _unwinding
    if not (_unwinding or _ended):
        _unwinding = True
        raise _unremarked_exit(status)
    stop_waiting_for_threads(frame)


def note_end() -> None:
    """Only the cleaning up is left."""
    global _ended
    _ended = True


def limit_wait_for_threads() -> None:
    """Python waits for every non-daemon thread before it runs atexit handlers, and one may never end."""
    threading = sys.modules.get("threading")
    if threading and sum(not thread.daemon for thread in threading.enumerate()) > 1:
        timer = threading.Timer(TIME_TO_RETURN, signal.pthread_kill, (threading.main_thread().ident, wire.ATTENTION))
        timer.daemon = True
        timer.start()


def stop_waiting_for_threads(frame: FrameType | None) -> None:
    while frame:
        if frame.f_code.co_name == "_shutdown" and frame.f_globals["__name__"] == "threading":
            raise _unremarked_exit(0)
        frame = frame.f_back


def _unremarked_exit(status: int) -> SystemExit:
    """The signal may come during a finalizer, whose exception Python prints and drops. The agent then asks again."""
    usual = sys.unraisablehook

    def on_dropped(unraisable: "sys.UnraisableHookArgs") -> None:
        global _unwinding
        if unraisable.exc_type is SystemExit:
            _unwinding = False
        else:
            usual(unraisable)

    sys.unraisablehook = on_dropped
    return SystemExit(status)
