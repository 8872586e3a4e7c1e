"""Reading a line without holding up the PE."""

import atexit
import io
import os
import sys
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

CANCEL = "\x03"  # ends a line at which Ctrl-C was pressed


class Keyboard:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.is_terminal = os.isatty(0)
        self.takes_ctrl_c = False
        # Python aborts at its end if a thread is still in a buffered read.
        encoding = "utf-8-sig" if sys.stdin.encoding == "utf-8" else sys.stdin.encoding
        if not (self.is_terminal and os.isatty(1)):
            sys.stdin = io.TextIOWrapper(io.FileIO(0, closefd=False), encoding, "surrogateescape")
        else:
            atexit.register(set_terminal, termios.tcgetattr(0))  # the job may end in the middle of a line
            with suppress(ImportError):
                self.edit_lines(namespace)

    def edit_lines(self, namespace: dict[str, Any]) -> None:
        import readline
        import rlcompleter

        readline.set_completer(rlcompleter.Completer(namespace).complete)
        if "libedit" in (readline.__doc__ or ""):
            readline.parse_and_bind("bind ^I rl_complete")
        else:
            readline.parse_and_bind("tab: complete")
            readline.parse_and_bind(r'"\C-c": "\C-e\C-v\C-c\C-m"')
            self.takes_ctrl_c = True

    def ask(self, prompt: str, then: Callable[[str | None], object]) -> None:
        """Another thread calls `then` with the next line, or with None if there are no more."""
        threading.Thread(target=lambda: then(self.read(prompt)), name="prompt", daemon=True).start()

    def read(self, prompt: str) -> str | None:
        try:
            with self.ctrl_c_as_key():
                line = input(prompt if self.is_terminal else "")
        except (EOFError, OSError, ValueError, termios.error):  # the last three if the input has been closed
            return None
        if self.takes_ctrl_c and line.endswith(CANCEL):
            import readline

            readline.remove_history_item(readline.get_current_history_length() - 1)
        return line

    @contextmanager
    def ctrl_c_as_key(self) -> Iterator[None]:
        """As a signal it would reach the launcher, and end the job."""
        if not self.takes_ctrl_c:
            yield
            return
        usual, changed = termios.tcgetattr(0), termios.tcgetattr(0)
        changed[-1][termios.VINTR] = os.fpathconf(0, "PC_VDISABLE")
        set_terminal(changed)
        try:
            yield
        finally:
            set_terminal(usual)


def set_terminal(settings: list[Any]) -> None:
    with suppress(termios.error):  # it has hung up
        termios.tcsetattr(0, termios.TCSANOW, settings)
