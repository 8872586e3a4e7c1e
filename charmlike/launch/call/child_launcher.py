"""Running the launcher from another Python process, which outlives the job."""

import codecs
import os
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import TextIO

from charmlike.launch import wire
from charmlike.launch.outcome import FAILED, Outcome, describe_end
from charmlike.launch.pe.ticket import CALL


def run_launcher(arguments: Sequence[str], descriptors: Sequence[int] = ()) -> Outcome:
    """Run a job to its end, with its output on `sys.stdout` and `sys.stderr`. The PEs inherit `descriptors`.

    An interrupt ends the job, and is raised again once the job has gone.
    """
    ours, theirs = socket.socketpair()
    variables = {wire.CALLER: str(theirs.fileno()), CALL: " ".join(map(str, descriptors))}
    with ours, theirs, selectors.DefaultSelector() as selector:
        launcher = subprocess.Popen(
            [sys.executable, "-P", "-m", "charmlike", "run", *arguments],
            env={**os.environ, **variables, "PYTHONIOENCODING": "utf-8:surrogateescape"},
            pass_fds=(theirs.fileno(), *descriptors),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        theirs.close()
        inbox = wire.Inbox(ours)
        with launcher:
            assert launcher.stdout and launcher.stderr
            selector.register(ours, selectors.EVENT_READ, inbox.feed)
            selector.register(launcher.stdout, selectors.EVENT_READ, _copier(sys.stdout))
            selector.register(launcher.stderr, selectors.EVENT_READ, _copier(sys.stderr))
            try:
                _relay(selector)
            except KeyboardInterrupt as interrupt:
                launcher.send_signal(signal.SIGINT)
                _relay(selector)
                if report := outcome_of(inbox, launcher.wait()).report:
                    interrupt.add_note(report)
                raise
            finally:
                ours.close()  # if the job is still running, this ends it
        return outcome_of(inbox, launcher.returncode)


def _relay(selector: selectors.BaseSelector) -> None:
    while selector.get_map():
        for key, _ in selector.select():
            data = os.read(key.fd, 1 << 16)
            if not data:
                selector.unregister(key.fileobj)
            key.data(data)


def _copier(stream: TextIO) -> Callable[[bytes], None]:
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def copy(data: bytes) -> None:
        if text := decoder.decode(data, final=not data):
            print(text, end="", file=stream, flush=True)

    return copy


def outcome_of(inbox: wire.Inbox, returncode: int) -> Outcome:
    """What a launcher that has ended told its caller."""
    if message := inbox.pop():
        return Outcome(*message)
    return Outcome(FAILED, f"charmlike: the launcher {describe_end(returncode)}") if returncode else Outcome(0)
