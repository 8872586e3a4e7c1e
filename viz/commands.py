"""`charmlike ps`, `view`, `top` and `report`."""

import argparse
import json
import os
import shlex
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from charmlike.viz import client
from charmlike.viz.digest import Digest
from charmlike.viz.units import duration
from charmlike.viz.wire import ProfileError

if TYPE_CHECKING:
    from rich.console import Console

FILE_LEVEL_BYTES = 16 << 20  # a file may be looked at more closely than a job's history
TOP_SECONDS = 0.5
STARTING_SECONDS = 1.0  # an agent listens a moment after its job has begun


def main(command: str, argv: list[str], resolve: Callable[[str], str] = str) -> int:
    """`resolve` turns any other name for a job into its id or its recording."""
    run = {"ps": ps, "view": view, "top": top, "report": report}[command]
    parser = argparse.ArgumentParser(prog=f"charmlike {command}", description=run.__doc__)
    if command != "ps":
        about = "a job's id, or a recording; may be left out if one job is running"
        parser.add_argument("source", nargs="?", metavar="JOB|FILE", help=about)
    if command in ("ps", "report"):
        parser.add_argument("--json", action="store_true", help="print JSON")
    if command == "view":
        parser.add_argument("--port", type=_port, default=0, help="on 127.0.0.1; any free one by default")
        parser.add_argument(
            "--follow", action="store_true", help="wait for a job that is starting, and end when it does"
        )
    if command == "top":
        parser.add_argument("--once", action="store_true", help="print one screen and end")
    if command == "report":
        parser.add_argument("--html", metavar="OUT", help="write the viewer's page as one self-contained file")
        parser.add_argument("--perfetto", metavar="OUT", help="write a trace for ui.perfetto.dev")
    try:
        options = parser.parse_args(argv)
        if getattr(options, "source", None):
            options.source = resolve(options.source)
        run(options)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ProfileError, OSError) as error:
        print(f"charmlike {command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 0 if command in ("view", "top") else 130
    return 0


def ps(options: argparse.Namespace) -> None:
    """List your running jobs."""
    from charmlike.viz.terminal import table

    jobs: list[dict[str, Any]] = []
    for job_id in client.job_ids():
        try:
            digest = Digest.of_job(job_id, 1000, timeout=1)
        except ProfileError as error:
            if job_id in client.job_ids():
                print(f"charmlike ps: {error}", file=sys.stderr)
            continue
        facts = {"job": job_id, "pes": digest.job.pes, "hosts": len(digest.job.hosts), "command": digest.job.command}
        jobs.append({**facts, "seconds": digest.history.end / 1000, "utilization": digest.whole().utilization})
    if options.json:
        print(json.dumps(jobs))
    elif jobs:
        rows = (
            [j["job"], str(j["pes"]), duration(j["seconds"]), f"{j['utilization']:.0%}", shlex.join(j["command"])]
            for j in jobs
        )
        _console().print(table("JOB|PES|TIME|BUSY|<COMMAND", rows))
    else:
        print("No jobs are running.")


def view(options: argparse.Namespace) -> None:
    """Show a running job or a recording in a browser."""
    from charmlike.viz.web.server import serve

    if _is_file(options.source) and not (options.follow and options.source.isdigit()):
        serve(Digest.of_file(options.source, FILE_LEVEL_BYTES), None, options.port, follow=options.follow)
    else:
        serve(Digest(), _job_id(options.source), options.port, follow=options.follow)


def top(options: argparse.Namespace) -> None:
    """Show a running job or a recording in the terminal."""
    from rich.live import Live

    from charmlike.viz import terminal

    console = _console()
    if options.once or _is_file(options.source) or not console.is_terminal:
        console.print(terminal.top(_digest(options.source), None))
        return
    job_id, digest, drawn = _job_id(options.source), Digest(), 0.0
    with Live(console=console, screen=True, auto_refresh=False) as screen:
        for data in client.ask(job_id, {"want": "stream"}, timeout=None):
            digest.extend(digest.decoder.feed(data))
            if digest.history.end and time.monotonic() - drawn >= TOP_SECONDS:
                screen.update(terminal.top(digest, console.height), refresh=True)
                drawn = time.monotonic()
    client.check_admitted(job_id, digest.decoder)
    digest.live = False
    console.print(terminal.top(digest, console.height))


def report(options: argparse.Namespace) -> None:
    """Print where the time of a recording or a running job went, and why."""
    from charmlike.viz import perfetto, terminal
    from charmlike.viz.profile import EXACT_BYTES, Profile

    for out in filter(None, (options.html, options.perfetto)):
        if _is_file(options.source) and os.path.exists(out) and os.path.samefile(out, options.source):
            raise ProfileError(f"{out} is the recording itself; name another file to write")
    digest = _digest(options.source, EXACT_BYTES if options.perfetto else FILE_LEVEL_BYTES)
    if options.html:
        from charmlike.viz.web.page import standalone

        with open(options.html, "w", encoding="utf-8") as page:
            page.write(standalone(digest))
    if options.perfetto:
        with open(options.perfetto, "wb") as trace:
            trace.writelines(perfetto.trace(Profile(digest)))
    if options.json:
        print(json.dumps(digest.summary()))
    elif not options.html and not options.perfetto:
        _console().print(terminal.report(digest))


def _console() -> "Console":
    from rich.console import Console

    # Into a pipe, long lines stay whole for grep.
    return Console(highlight=False, width=None if sys.stdout.isatty() else 400)


def _port(text: str) -> int:
    if not text.isdigit() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _is_file(source: str | None) -> bool:
    return source is not None and source not in client.job_ids() and (os.path.exists(source) or not source.isdigit())


def _job_id(source: str | None) -> str:
    deadline = time.monotonic() + STARTING_SECONDS
    while (
        not (running := [each for each in client.job_ids() if source in (None, each)]) and time.monotonic() < deadline
    ):
        time.sleep(0.02)
    if source is not None:
        return source
    if not running:
        raise ProfileError("no job of yours is running; start one, or name a recording")
    if len(running) > 1:
        raise ProfileError(f"several jobs are running; name one of {', '.join(running)} (see `charmlike ps`)")
    return running[0]


def _digest(source: str | None, level_bytes: int = FILE_LEVEL_BYTES) -> Digest:
    if source is not None and _is_file(source):
        return Digest.of_file(source, level_bytes)
    return Digest.of_job(_job_id(source))
