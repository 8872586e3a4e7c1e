"""Plain `python app.py`: a job of one PE, which keeps its own output and status and spawns its own agent."""

import atexit
import os
import signal
import sys
from contextlib import suppress
from types import FrameType

from charmlike.launch import linux
from charmlike.launch.outcome import Outcome, status_after
from charmlike.launch.pe.member import Member
from charmlike.launch.pe.ticket import MARK
from charmlike.launch.wire import Place
from charmlike.runtime.job import Layout


class SoloMember(Member):
    def __init__(self) -> None:
        layout = Layout(0, ((0,),), linux.usable_cores(), linux.usable_memory())
        transport, profile, stack, windows = map(linux.anonymous_file, ("transport", "profile", "stack", "windows"))
        self._agent = _spawn_agent(profile, stack)
        place = Place(str(self._agent), layout.hosts, (os.uname().nodename,))
        super().__init__(place, layout, transport, profile, stack, windows)
        os.environ[MARK] = str(self._agent)
        atexit.register(self._dismiss_agent)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._on_interrupt)

    def _announce(self, outcome: Outcome) -> None:
        if outcome.report:
            print(outcome.report.rstrip("\n"), file=sys.stderr, flush=True)

    def _announce_leaving(self) -> None:
        pass

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._left or os.getpid() != self._pid:
            raise KeyboardInterrupt
        report = "charmlike: interrupted"
        if self._snapshot:
            from charmlike.runtime.stuck import describe

            report += "\n" + describe([self._snapshot(frame)])
        self._decide(Outcome(status_after(number), report))
        raise SystemExit(status_after(number))

    def _dismiss_agent(self) -> None:
        """If the PE has other processes, the agent stays to clear them away once the PE has gone."""
        if os.getpid() != self._pid:
            return
        if linux.descendants(self._pid) == [self._agent] and not linux.started_with(MARK, str(self._agent)):
            os.kill(self._agent, signal.SIGKILL)
            with suppress(ChildProcessError):  # the program ignores SIGCHLD
                os.waitpid(self._agent, 0)


def _spawn_agent(profile: int, stack: int) -> int:
    module = "charmlike.launch.agent.solo"
    return os.posix_spawn(
        sys.executable,
        [sys.executable, "-P", "-m", module, str(os.getpid()), str(profile), str(stack), *sys.argv],
        {name: value for name, value in os.environ.items() if name != MARK},
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            (os.POSIX_SPAWN_DUP2, profile, profile),  # onto itself: this only clears close-on-exec
            (os.POSIX_SPAWN_DUP2, stack, stack),
        ],
        setpgroup=0,  # Python from conda refuses setsid
    )
