"""`charmlike queue configure`, `export` and `replay`."""

import argparse
import json
import math
import os
import shlex
import sys
from collections.abc import Callable

from charmlike.jobs import bell, commands, machine, policies, scheduler, simulation, swf
from charmlike.jobs.bridge import Bridge
from charmlike.jobs.model import IN_USE, JobState, QueueError, Settings
from charmlike.launch.options import UsageError
from charmlike.launch.plan import command_words

_POLICY = "fcfs, easy, shortest or MODULE:FUNCTION"


def _parser(run: Callable[[list[str]], None]) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(prog=f"charmlike queue {run.__name__}", description=run.__doc__)


def _cores(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of cores")
    return int(text)


def _seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def _shell(text: str) -> str:
    from charmlike.jobs import remote

    try:
        return shlex.join(remote.anchored(command_words(text))) if text else ""
    except UsageError as error:
        raise argparse.ArgumentTypeError(error) from None


def configure(argv: list[str]) -> None:
    """Change the queue's settings, and ask its hosts again for their cores. What is not named stays as it is."""
    parser = _parser(configure)
    parser.add_argument("--policy", help=_POLICY)
    parser.add_argument("--allocation", help="compact, spread or MODULE:FUNCTION")
    parser.add_argument("--grace", type=_seconds, metavar="S", help="from SIGTERM to the kill")
    parser.add_argument("--cores", type=_cores, metavar="N", help="use at most so many on each host")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--hosts", metavar="a,b[1-4]", help="run jobs on these hosts")
    where.add_argument("--nodelist", metavar="FILE", help="the same, from a file")
    parser.add_argument("--nodegroup", metavar="NAME", help="which group of that file")
    parser.add_argument("--remote-shell", type=_shell, metavar="CMD", help="in place of ssh")
    parser.add_argument("--reset", action="store_true", help="begin from the defaults: all of this machine")
    options = parser.parse_args(argv)
    if options.nodegroup and options.nodelist is None:
        parser.error("--nodegroup chooses from a node list; give one with --nodelist")
    changes = {name: value for name, value in vars(options).items() if name in Settings._fields and value is not None}
    if options.hosts is not None or options.nodelist is not None:
        from charmlike.jobs import remote

        changes |= {"hosts": remote.listed(options.hosts, options.nodelist, options.nodegroup), "folder": os.getcwd()}
    bridge = Bridge()
    with bridge.store.transaction():
        settings = (Settings() if options.reset else bridge.store.settings())._replace(**changes)
        if options.policy or options.allocation:  # the scheduler may be started from anywhere
            folders = [os.getcwd(), *os.environ.get("PYTHONPATH", "").split(":"), *settings.import_path]
            settings = settings._replace(import_path=list(dict.fromkeys(map(os.path.abspath, folders))))
        scheduler.use_import_path(settings)
        policies.scheduling(settings.policy), policies.allocation(settings.allocation)
        _vacate_all_but(bridge, {host["name"] for host in settings.hosts} or {machine.LOCAL})
        bridge.store.set_note("settings", settings._asdict())
        bridge.store.set_note("problem", None)
    bridge.survey()
    bell.tell_scheduler(bridge.store.folder)
    commands.queue([])


def _vacate_all_but(bridge: Bridge, hosts: set[str]) -> None:
    """A partition outlasts its job until a scheduler frees it."""
    for partition in bridge.partitions():
        if dropped := sorted(partition.cores.keys() - hosts):
            if partition.state in IN_USE:
                raise QueueError(f"jobs are running on {', '.join(dropped)}; wait for them, or keep that host")
            bridge.free_partition(partition.id)


def export(argv: list[str]) -> None:
    """Print the finished jobs as a log in the Standard Workload Format."""
    _parser(export).parse_args(argv)
    bridge = Bridge()
    jobs = [job for job in bridge.jobs(tuple(JobState)) if job.finished]
    cores = max([sum(host.cores for host in bridge.machine()), *(job.cores for job in jobs)])
    sys.stdout.writelines(swf.write(jobs, cores))


def replay(argv: list[str]) -> None:
    """Run a scheduling policy over a log in the Standard Workload Format, on a simulated clock."""
    parser = _parser(replay)
    parser.add_argument("log", metavar="LOG", help="plain or gzip")
    parser.add_argument("--policy", default=Settings().policy, help=_POLICY)
    parser.add_argument("--cores", type=_cores, metavar="N", help="the machine's size; by default the header's")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(argv)
    sys.path.append(os.getcwd())
    policy, log = policies.scheduling(options.policy), swf.read(options.log)
    if not log.runs:
        raise QueueError(f"{options.log} has no job that ran")
    if not (cores := options.cores or log.cores):
        raise QueueError(f"{options.log} has no header line such as `; MaxProcs: 64`; give the size with --cores")
    runs = [run for run in log.runs if run[0].cores <= cores]
    if not runs:
        raise QueueError(f"{options.log} has no job that fits on {cores} cores")
    figures = {"policy": options.policy, "cores": cores, **simulation.replay(policy, runs, cores)}
    figures |= {"skipped_too_large": len(log.runs) - len(runs), "skipped_never_ran": log.unusable}
    if options.json:
        print(json.dumps(figures))
        return
    for name, value in figures.items():
        unit = " s" if name.endswith(("wait", "makespan")) else ""
        print(f"{name:23}{round(value, 1 if unit else 4) if isinstance(value, float) else value}{unit}")
