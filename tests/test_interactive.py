import fcntl
import os
import pty
import select
import sys
import termios
import textwrap
from contextlib import contextmanager

import pytest
from jobs import CHARMLIKE, start_command, wait_until

LAUNCHED = [*CHARMLIKE, "run", "+p2", "++interactive"]
SCRIPT = {"job.py": "from charmlike import charm\ncharm.start(interactive=True)"}
COMMANDS = {
    "launcher": LAUNCHED,
    "module": [sys.executable, "-m", "charmlike.interactive"],
    "script": [*CHARMLIKE, "run", "+p2", "job.py"],
}


def pipe(text, command=LAUNCHED, status=0, files=SCRIPT):
    with start_command(command, stdin=textwrap.dedent(text), files=files) as job:
        result = job.finish(linger=5)
    assert result.status == status, result.stderr
    return result


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_piped_script_runs(command):
    script = """\
        class Greeter(Chare):
            def __init__(self):
                self.word = "hi"

            # a comment
            @coro
            def greet(self):
                return self.word
        set(Group(Greeter).greet(ret=True).get())
        if False:
            pass

        else:
            print("é")
        """
    script = "\ufeff" + textwrap.dedent(script).replace("\n", "\r\n")
    assert pipe(script, command).lines == ["{'hi'}", "é"]


def test_imports_and_chare_classes_are_on_every_pe():
    result = pipe(
        """
        if True:
            import math
        from shapes import Square
        class A(Chare):
            def value(self): return math.floor(1.5), globals().get("private")
        private = 1
        def double(x): return 2 * x
        Group(A).value(ret=True).get()
        class A(Chare):
            def other(self): return Square.sides
        Group(A).other(ret=True).get()
        class B(Chare):
            size = private
            def value(self): return self.size
        Group(B).value(ret=True).get()
        Chare(Square, onPE=1).count(ret=True).get()
        charm.pool.map(double, [1, 2])
        charm.options.interactive.broadcast_imports = False
        import json
        charm.thisProxy.eval("'json' in globals()", ret=True).get()
        """,
        files={
            "shapes.py": "from charmlike import Chare\nclass Square(Chare):\n sides = 4\n def count(self): return 4"
        },
    )
    assert result.lines == ["[(1, 1), (1, None)]", "[4, 4]", "[1, 1]", "4", "[2, 4]", "[True, False]"]
    assert result.stderr.count("A is defined on all PEs") == 2 and "Defining B failed on other PEs" in result.stderr


def test_self_and_future():
    result = pipe(
        """
        charm.options.interactive.verbose = 0
        class Peer(Chare):
            def talk(self, other, done):
                Channel(self, other).send("over")
                done(5)
        peer = Chare(Peer, onPE=1)
        peer.talk(self.thisProxy, future())
        Channel(self, peer).recv(), _f.get()
        exit(3)
        print("too late")
        """,
        status=3,
    )
    assert (result.lines, result.stderr) == (["('over', 5)"], "")


def test_the_prompt_outlives_errors_and_deadlocks():
    result = pipe(
        """
        class A(Chare):
            def fail(self): raise KeyError("remote")
        a = Chare(A, onPE=1)
        1 / 0
        1 +* 2
        a.fail(ret=True).get()
        a.fail()
        print(future().get())
        _f.send(7)
        _f.get()
        Channel(self, a).recv()
        charm.sleep(0.3) or "alive"
        (1,
        """
    )
    assert result.lines == ["None", "7", "'alive'"]
    expected = {"ZeroDivisionError": 1, "SyntaxError": 2, "KeyError: 'remote'": 2, "Deadlock": 2, ".pyx": 0, ".py": 0}
    assert {words: result.stderr.count(words) for words in expected} == expected, result.stderr
    assert "print(future().get())" in result.stderr


def test_waiting_for_input_is_not_reported():
    script = """
        from charmlike import charm
        from charmlike.runtime.control import quiescence
        quiescence.PATIENCE_WITH_THREADS = 0
        charm.start(interactive=True)
    """
    reader, writer = os.pipe()
    with start_command(COMMANDS["script"], stdin=reader, files={"job.py": script}) as job:
        os.close(reader)
        os.write(
            writer, b"import functools\nlater = functools.partial(charm.scheduleCallableAfter, print, 0, ['still'])\n"
        )
        os.write(writer, b"import threading; threading.Timer(1, later).start()\n")
        job.wait_for("still")
        os.write(writer, b"charm.scheduleCallableAfter(charm.thisProxy[1].exit, 0.1, [4])\n")
        result = job.finish()
        os.close(writer)
    assert result.status == 4 and set(result.stderr.splitlines()) == {"[imported on all PEs]"}


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        self.screen = b""

    def expect(self, text):
        def shown():
            while select.select([self.ours], [], [], 0)[0]:
                self.screen += os.read(self.ours, 4096)
            return text.encode() in self.screen

        try:
            wait_until(shown)
        except AssertionError:
            pytest.fail(f"{text!r} is not in {self.screen!r}")
        self.screen = self.screen.partition(text.encode())[2]

    def answer(self, prompt, keys):
        self.expect(prompt)
        os.write(self.ours, keys.encode())


@contextmanager
def at_terminal(command):
    terminal = Terminal()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)
    try:
        with start_command(
            command,
            files=SCRIPT,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            env={"TERM": "dumb"},
            **streams,
        ) as job:
            yield terminal, job
    finally:
        os.close(terminal.ours)
        os.close(terminal.theirs)


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_typing_at_a_terminal(command):
    with at_terminal(command) as (terminal, job):
        terminal.answer(">>> ", "class A(Chare):\n")
        terminal.answer("... ", "  def tell(self): print(6 * 7)\n")
        terminal.answer("... ", "\n")
        terminal.answer(">>> ", "charm.scheduleCallableAfter(Group(A)[0].tell, 0.1)\n")
        terminal.answer("42", "\x04")
        assert job.finish(linger=5).status == 0


def test_line_editing_and_the_terminal_afterwards():
    if "libedit" in pytest.importorskip("readline").__doc__:
        pytest.skip("this Python edits lines with libedit")
    with at_terminal(LAUNCHED) as (terminal, job):
        terminal.answer(">>> ", "if True:\n")
        terminal.answer("... ", "  oops\x03")
        terminal.answer(">>> ", "charm.numP\t * 21\n")
        terminal.expect("42")
        terminal.answer(">>> ", "\x1b[A + 1\n")
        terminal.expect("43")
        terminal.answer(">>> ", "charm.scheduleCallableAfter(charm.exit, 0.2)\n")
        assert job.finish().status == 0
        settings = termios.tcgetattr(terminal.theirs)
        assert settings[3] & termios.ECHO and settings[-1][termios.VINTR] == b"\x03"
