"""The user's program: checked once in the launcher, then run in each PE as `python` would run it."""

import builtins
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType

from charmlike.launch.options import UsageError


class Program:
    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._code: CodeType | None = None
        self.executable: str | None = None
        name = command[0]
        if name == "-m":
            return
        self.executable = _executable(name)
        if self.executable or os.path.isfile(os.path.join(name, "__main__.py")):
            return
        try:
            with open(name, "rb") as file:
                source = file.read()
        except OSError as error:
            raise UsageError(f"cannot run {name}: {error.strerror}") from None
        try:
            self._code = compile(source, os.path.abspath(name), "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            import traceback

            raise UsageError(
                f"cannot run {name}:\n{''.join(traceback.format_exception_only(error))}".rstrip()
            ) from None

    def run(self) -> None:
        """Become the program."""
        if self.executable:
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which would be inherited
                signal.signal(number, signal.SIG_DFL)
            os.execv(self.executable, self._command)
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        name, *arguments = self._command
        if self._code:
            path = self._code.co_filename
            _enter(os.path.dirname(os.path.realpath(path)), self._command)
            vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            exec(self._code, vars(main))
            return
        # What the interpreter itself calls for -m. Unlike run_module, it leaves __main__ in place for atexit handlers.
        from runpy import _run_module_as_main  # type: ignore[attr-defined]

        if name == "-m":
            _enter(os.getcwd(), [name, *arguments[1:]])
            _run_module_as_main(arguments[0])
        else:
            sys.argv[:] = self._command
            sys.path.insert(0, os.path.abspath(name))
            _run_module_as_main("__main__", alter_argv=False)


def _enter(folder: str, argv: list[str]) -> None:
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        sys.path.insert(0, folder)


def _executable(name: str) -> str | None:
    """The path of `name`, if it is a program to run as it is and not a script for our interpreter."""
    if name.endswith(".py"):
        return None
    from shutil import which

    path = which(os.path.abspath(name) if os.path.exists(name) else name)
    if path is None:
        return None
    with open(path, "rb") as file:
        return path if file.read(4).startswith((b"#!", b"\x7fELF")) else None
