"""The chares behind the prompt: one on PE 0 that runs statements, and one on each PE that repeats definitions."""

import marshal
import sys
from typing import Any

import charmlike
from charmlike import Chare, Future, Proxy, charm, coro
from charmlike.interactive.keyboard import CANCEL, Keyboard
from charmlike.interactive.statements import SPREAD, Statement, Statements, remember_source
from charmlike.runtime.codec.definitions import script_names
from charmlike.runtime.pe import Pe
from charmlike.runtime.sync.futures import fulfil
from charmlike.runtime.tracebacks import format_error

PREDEFINED = (
    "charm",
    "Chare",
    "Group",
    "Array",
    "ArrayMap",
    "Reducer",
    "Future",
    "Channel",
    "coro",
    "threaded",
    "when",
)


def namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def complain(report: str, error: BaseException | None = None) -> None:
    print(report.rstrip(), file=sys.stderr, flush=True)


def prepare(pe: Pe) -> None:
    """On every PE, before it takes any message."""
    charm.options.remote_exec = True
    for name in PREDEFINED:
        namespace().setdefault(name, getattr(charmlike, name))
    pe.ending.on_failure = complain
    Console.pe = Echo.pe = pe
    Console.echoes = pe.creator.builtin_group(Echo, 2)


class Echo(Chare):
    pe: Pe

    def repeat(self, marshalled: bytes, source: str, class_name: str | None) -> None:
        if charm.myPe() != 0:
            code = marshal.loads(marshalled)
            remember_source(code.co_filename, source)
            exec(code, namespace())
            if class_name is not None:
                self.adopt(class_name)

    def adopt(self, class_name: str) -> None:
        """From now on the name stands for this class in messages, and not for an earlier one."""
        cls = script_names[class_name] = namespace()[class_name]
        self.pe.directory.classes.describe(cls)


class Console(Chare):
    """What the prompt calls `self`."""

    pe: Pe
    echoes: Proxy

    def __init__(self, args: list[str]) -> None:
        self._keyboard = Keyboard(namespace())
        self._statements = Statements(is_script=not self._keyboard.is_terminal)
        self._waiting: list[Statement] = []
        self._input_ended = False
        self._foreground: Any = None  # the coroutine of the statement that the prompt waits for
        self._current: Statement | None = None
        namespace().update({"self": self, "future": new_future, SPREAD: self._spread})
        self.pe.ending.on_failure = self._on_failure
        self.pe.quiescence.on_rest = self._on_rest
        if self._keyboard.is_terminal:
            print(f"charmlike on {charm.numPes()} PE(s). Ctrl-D or exit() ends the job.")
        self._go_on()

    def _go_on(self) -> None:
        self._foreground = None
        if self._waiting:
            self.thisProxy.statement()
        elif self._input_ended:
            self.pe.ending.finish(0)
        else:
            self._keyboard.ask("... " if self._statements.buffer else ">>> ", self.thisProxy._take_line)

    def _take_line(self, line: str | None) -> None:
        self._input_ended = line is None
        try:
            if line is None and self._keyboard.is_terminal:
                print()
            elif line is not None and line.endswith(CANCEL):
                self._statements.resetbuffer()
            else:
                self._waiting = self._statements.feed(line)
        finally:
            self._go_on()

    @coro
    def statement(self) -> None:
        me = self._foreground = self.pe.scheduler.running
        self._current = self._waiting.pop(0)
        try:
            exec(self._current.code, namespace())
        except SystemExit:
            raise
        except BaseException as error:
            complain(format_error(error))
        sys.stdout.flush()
        if self._foreground is me:
            self._go_on()

    def _spread(self, number: int) -> None:
        assert self._current is not None
        code, class_name = self._current.definitions[number]
        options = charm.options.interactive
        if class_name is None and not options.broadcast_imports:
            return
        if class_name is not None:
            cls = namespace()[class_name]
            if not (isinstance(cls, type) and issubclass(cls, Chare)):
                return
            charmlike.register(cls)
        try:
            self.echoes.repeat(marshal.dumps(code), self._current.source, class_name, awaitable=True).get()
        except Exception as error:
            what = "The import" if class_name is None else f"Defining {class_name}"
            instead = "" if class_name is None else " They will get copies of it and of the globals that it uses."
            complain(f"{what} failed on other PEs ({type(error).__name__}: {error}).{instead}")
            return
        if class_name is not None:
            self.echoes.ckLocalBranch().adopt(class_name)
        if options.verbose and charm.numPes() > 1:
            complain(f"[{'imported' if class_name is None else f'{class_name} is defined'} on all PEs]")

    def _on_rest(self, threads: list[str]) -> None:
        if self._foreground is not None:
            self.pe.ending.rest(threads)

    def _on_failure(self, report: str, error: BaseException | None) -> None:
        complain(report)
        if error is not None or self._foreground is None:
            return
        self.pe.quiescence.forget_counts()  # a count that is under way predates what follows
        awaited = self._foreground.awaited
        if type(awaited) is Future:
            complain("The statement goes on without that value.")
            awaited._unwatch(self._foreground)
            release: Future[None] = Future()
            release._watch(self._foreground)
            fulfil(release, None)
        else:
            complain("The statement goes on waiting in the background.")
            self._go_on()


Console.__name__ = Echo.__name__ = "prompt"  # in profiles and reports


def new_future() -> Future[Any]:
    """A new future, which is also bound to `_f`."""
    future: Future[Any] = Future()
    namespace()["_f"] = future
    return future
