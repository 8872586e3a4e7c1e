"""How a job ends."""

import signal
from typing import NamedTuple

FAILED = 1
MISUSED = 2
OUT_OF_TIME = 124  # as timeout(1) has it


class Outcome(NamedTuple):
    status: int
    report: str | None = None  # None for an exit that the program chose
    error: bytes | None = None  # the pickled exception
    died: bool = False  # whether a PE or a host was lost, so that another try might succeed

    def outranks(self, earlier: "Outcome | None") -> bool:
        """A failure outranks an exit, and a death the failures that it may have caused."""
        return earlier is None or (self.died, self.report is not None) > (earlier.died, earlier.report is not None)


def exit_status(code: int) -> int:
    """A process's status has eight bits, and 256 must not pass for success."""
    return code % 256 or (FAILED if code else 0)


def status_after(number: int) -> int:
    """The status that a shell shows for a process ended by this signal."""
    return 128 + number


def describe_end(returncode: int) -> str:
    """`returncode` is a status, or a signal's number negated."""
    if returncode >= 0:
        return f"ended with status {returncode}"
    names = {known.value: known.name for known in signal.Signals}
    return f"was killed by {names.get(-returncode, f'signal {-returncode}')} ({signal.strsignal(-returncode)})"
