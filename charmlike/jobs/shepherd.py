"""The parent of one job's launcher. It keeps the time limit and records the end, with or without a scheduler.

Its standard input is the job's bell, where each byte is a signal to pass on or an order to cancel.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from charmlike.jobs import bell, machine
from charmlike.jobs.bridge import CANCEL, CANCELLED, Bridge
from charmlike.jobs.model import UNDER_WAY, Cores, JobState
from charmlike.jobs.request import Request
from charmlike.jobs.store import Store, private_file
from charmlike.launch import cleanup, linux, wire
from charmlike.launch.call.child_launcher import outcome_of
from charmlike.launch.outcome import FAILED, OUT_OF_TIME, Outcome

_TIME_FOR_LAUNCHER = 5.0  # to kill the PEs and finish the recording


class Shepherd:
    def __init__(self, store: Store, job_id: str) -> None:
        self._store, self._id = store, job_id
        self._settings = store.settings()
        self._connection, self._launchers_end = socket.socketpair()
        self._verdict: tuple[JobState, Outcome] | None = None  # set if the queue ends the job
        self._deadline = 0.0

    def run(self, request: Request, cores: Cores) -> None:
        with open(self._store.file(self._id, "out"), "wb", buffering=0, opener=private_file) as output:
            try:
                launcher = self._launch(request, cores, output.fileno())
            except OSError as error:
                outcome = Outcome(FAILED, f"charmlike: cannot start the job: {error}")
            else:
                outcome = self._follow(launcher, request.limit)
            cleanup.end_descendants()
            state, outcome = self._verdict or (JobState.FAILED if outcome.status else JobState.COMPLETED, outcome)
            report = (outcome.report or "").strip()
            with suppress(OSError):  # a full disk must not hide the status
                output.write(f"{report}\n".encode(errors="replace") if report else b"")
        self._store.move(self._id, UNDER_WAY, state, status=outcome.status, reason=_gist(report))

    def _launch(self, request: Request, cores: Cores, output: int) -> "subprocess.Popen[bytes]":
        options = ["++record", self._store.file(self._id, "profile")]
        if self._settings.hosts:
            from charmlike.jobs.remote import node_list

            with open(self._store.file(self._id, "nodes"), "w", encoding="utf-8", opener=private_file) as nodes:
                nodes.writelines(node_list(self._settings, cores))
            machine.unbind()
            options += ["++nodelist", nodes.name]
        else:
            os.sched_setaffinity(0, cores[machine.LOCAL])
            options.append("++local")
        linux.adopt_orphans()
        with self._launchers_end as end:  # the job ends if this process dies, which closes the socket
            ours = {wire.CALLER: str(end.fileno()), "CHARMLIKE_GAUGE": self._store.file(self._id, "gauge")}
            return subprocess.Popen(
                request.launcher(*options),
                cwd=request.folder,
                env=request.gauged_environment() | ours,
                umask=request.umask,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[end.fileno()],
                start_new_session=True,
                preexec_fn=request.apply_limits,
            )

    def _follow(self, launcher: "subprocess.Popen[bytes]", limit: float) -> Outcome:
        inbox = wire.Inbox(self._connection)
        self._deadline = time.monotonic() + limit
        killers = [launcher.terminate]
        while not inbox.closed and launcher.poll() is None:
            left = self._deadline - time.monotonic()
            if left <= 0 and self._verdict:
                (killers.pop() if killers else launcher.kill)()
                self._deadline += _TIME_FOR_LAUNCHER
            elif left <= 0:
                self._stop(JobState.TIMEOUT, Outcome(OUT_OF_TIME, f"charmlike: the time limit of {limit:g} s is up"))
            elif 0 in select.select([0, self._connection.fileno()], [], [], min(left, 5))[0]:
                for order in os.read(0, 256):
                    if order == CANCEL:
                        self._stop(JobState.CANCELLED, Outcome(CANCELLED, "charmlike: the job was cancelled"))
                    else:
                        self._signal(order)
            inbox.read()
        returncode = launcher.wait()
        inbox.read()
        return outcome_of(inbox, returncode)

    def _stop(self, state: JobState, outcome: Outcome) -> None:
        if not self._verdict:
            self._verdict = (state, outcome)
            self._deadline = time.monotonic() + self._settings.grace
            self._store.move(self._id, [JobState.RUNNING], JobState.STOPPING)
            self._signal(signal.SIGTERM, inspect=state == JobState.TIMEOUT)

    def _signal(self, number: int, *, inspect: bool = False) -> None:
        with suppress(ConnectionError):
            wire.send(self._connection, "signal", int(number), inspect)


def _gist(report: str) -> str | None:
    """In one line: the exception if it has a traceback, and otherwise its beginning."""
    _, traceback, rest = report.rpartition("Traceback (most recent call last):\n")
    lines = [line for line in rest.splitlines() if line[:1].strip()][:1] if traceback else rest.splitlines()[:2]
    return " ".join(map(str.strip, lines)).removeprefix("charmlike: ") or None


def main(folder: str, job_id: str) -> None:
    # What the first submitter blocked or ignored, as nohup does, is none of this job's business.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    bridge = Bridge(folder)
    store = bridge.store
    with store.transaction():
        # On disk before any of the user's code runs, so that no crash can lead to a second run.
        ours = store.move(job_id, [JobState.STARTING], JobState.RUNNING, started=time.time(), reason=None)
        work = (store.request(job_id), bridge.partition(bridge.job(job_id).partition or 0).cores) if ours else None
    if work:
        Shepherd(store, job_id).run(*work)
    os.unlink(store.file(job_id, "bell"))
    if not bell.tell_scheduler(folder) and store.has(JobState.WAITING):
        bell.spawn("scheduler", folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
