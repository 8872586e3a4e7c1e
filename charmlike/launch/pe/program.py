"""The user's program: checked once in the launcher, then run in each PE as `python` would run it."""

import builtins
import os
import signal
import sys
from contextlib import suppress
from importlib.machinery import PathFinder, SourceFileLoader
from runpy import _run_module_as_main  # type: ignore[attr-defined]
from types import CodeType, ModuleType

from charmlike.launch.options import UsageError


class Program:
    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._code: CodeType | None = None
        self._source = b""
        self.executable: str | None = None
        name = command[0]
        if name == "-m":
            return
        self.executable = executable(name)
        if self.executable or os.path.isfile(os.path.join(name, "__main__.py")):
            return
        try:
            with open(name, "rb") as file:
                self._source = file.read()
        except OSError as error:
            raise UsageError(f"cannot run {name}: {error.strerror}") from None
        try:
            self._code = compile(self._source, os.path.abspath(name), "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            import traceback

            raise UsageError(
                f"cannot run {name}:\n{''.join(traceback.format_exception_only(error))}".rstrip()
            ) from None

    def prepare(self) -> None:
        """Do once, before the PEs are forked, what each of them would."""
        if self.executable:
            return
        # Not numpy.random, which would give every PE the same seed. NumPy's BLAS restarts its threads after a fork.
        if self._begins_by_importing_numpy():
            with suppress(Exception):  # the script's own import will raise it again
                import numpy  # noqa: F401
        name, *arguments = self._command
        sys.argv[:] = [name, *arguments[1:]] if name == "-m" else self._command
        if name != "-m" and not self._code:
            _put_first_on_path(os.path.abspath(name))
        elif not os.environ.get("PYTHONSAFEPATH"):  # the flag itself may be ours, as in `python -P -m charmlike`
            _put_first_on_path(os.path.dirname(os.path.realpath(name)) if self._code else os.getcwd())

    def _begins_by_importing_numpy(self) -> bool:
        """Only then is it certain that the script sets nothing beforehand, such as a thread count, that NumPy reads."""
        if b"numpy" not in self._source:
            return False
        import ast
        import warnings

        with warnings.catch_warnings(action="ignore"):  # compiling has shown them
            script = ast.parse(self._source)
        for statement in script.body:
            match statement:
                case ast.Expr(ast.Constant()):
                    continue
                case ast.Import(names):
                    modules = [alias.name for alias in names]
                case ast.ImportFrom(str(module), level=0):
                    modules = [module]
                case _:
                    return False
            for package in (module.partition(".")[0] for module in modules):
                if package != "charmlike" and package not in sys.stdlib_module_names:
                    return package == "numpy"
        return False

    def run(self) -> None:
        """Become the program."""
        if self.executable:
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which would be inherited
                signal.signal(number, signal.SIG_DFL)
            os.execv(self.executable, self._command)
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        if self._code:
            path = self._code.co_filename
            vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            exec(self._code, vars(main))
        # What the interpreter itself calls for -m. Unlike run_module, it leaves __main__ in place for atexit handlers.
        elif self._command[0] == "-m":
            _run_module_as_main(self._command[1])
        else:
            _run_module_as_main("__main__", alter_argv=False)


def _put_first_on_path(folder: str) -> None:
    """And forget any module of the launcher's that the folder has its own version of, such as a resource.py."""
    sys.path.insert(0, folder)
    for name in sys.stdlib_module_names & sys.modules.keys():
        own = PathFinder.find_spec(name, [folder])
        loaded = sys.modules[name].__spec__
        if own and own.origin and loaded and loaded.has_location and loaded.origin != own.origin:
            del sys.modules[name]


def executable(name: str) -> str | None:
    """The path of `name`, if it is a program to run as it is and not a script for our interpreter."""
    if name.endswith(".py"):
        return None
    from shutil import which

    path = which(os.path.abspath(name) if os.path.exists(name) else name)
    if path is None:
        return None
    with open(path, "rb") as file:
        return path if file.read(4).startswith((b"#!", b"\x7fELF")) else None
