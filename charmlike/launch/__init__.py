"""Starting, watching and ending the processes of a job. docs/launching.md has the map."""


def launch(arguments: list[str]) -> int:
    """Do what `charmlike run ARGUMENTS` does, wait for the job, and return its exit status."""
    import sys

    from charmlike.launch.call.child_launcher import run_launcher

    outcome = run_launcher(arguments)
    if outcome.report:
        print(outcome.report.rstrip("\n"), file=sys.stderr)
    return outcome.status
