"""The `charmlike` command. Each subcommand imports only what it needs."""

import os
import sys

from charmlike.launch.pe import copies

USAGE = """\
usage: charmlike COMMAND [ARGUMENTS]

  run      start a job: charmlike run +p4 app.py ARGS
  ps       list my running jobs
  view     watch a job or a recording in the browser
  top      watch a job or a recording in the terminal
  report   summarize a recording

  submit   queue a job: charmlike submit +p4 ++timelimit 600 app.py ARGS
  queue    list the waiting and running jobs; also queue configure, export and replay
  cancel   cancel queued jobs
  logs     print a queued job's output
  wait     wait for queued jobs to end

`charmlike COMMAND --help` describes each one."""
VIEWER_COMMANDS = ("ps", "view", "top", "report")
QUEUE_COMMANDS = ("submit", "queue", "cancel", "logs", "wait")


def main() -> int:
    # Python puts the working directory first for `-m`, where a user's queue.py would replace the standard one.
    if not sys.flags.safe_path:
        del sys.path[0]
    command, *arguments = sys.argv[1:] or ["--help"]
    if command == "run":
        from charmlike.launch import launcher

        return launcher.main(arguments)
    copies.stand_alone()
    if command in VIEWER_COMMANDS:
        from charmlike.viz.commands import main as viewer_main

        return viewer_main(command, arguments, _viewer_source)
    if command in QUEUE_COMMANDS:
        from charmlike.jobs.commands import main as queue_main

        return queue_main(command, arguments)
    if command in ("-h", "--help", "help"):
        print(USAGE)
        return 0
    if command == "--version":
        from importlib.metadata import version

        print("charmlike", version("charmlike"))
        return 0
    print(f"charmlike: unknown command {command!r}; {_advice(command, arguments)}", file=sys.stderr)
    return 2


def _viewer_source(name: str) -> str:
    """The viewers know nothing of the queue, so its ids, such as q7, are translated for them."""
    if name[:1] not in ("q", "s") or not name[1:].isdecimal() or os.path.isfile(name):
        return name
    from charmlike.jobs.commands import viewer_source

    return viewer_source(name)


def _advice(command: str, arguments: list[str]) -> str:
    import shlex

    from charmlike.launch.options import nearest

    if command.startswith(("+", "-n", "-m")) or command.endswith(".py"):
        return f"did you mean `charmlike run {shlex.join([command, *arguments])}`?"
    guess = nearest(command, ["run", *VIEWER_COMMANDS, *QUEUE_COMMANDS])
    return f"did you mean `charmlike {guess}`?" if guess else "`charmlike --help` lists the commands"
