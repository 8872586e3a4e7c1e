"""The built-in scheduler: the policies, applied through the bridge for as long as there are jobs."""

import sys
import threading
import time

from charmlike.jobs import bell, machine, policies
from charmlike.jobs.bridge import Bridge, InChargeError
from charmlike.jobs.model import IN_USE, UNDER_WAY, Host, Job, JobState, QueueError, Settings

_RETRY_SECONDS = 30  # between two calls on a host that is down


def eligible(jobs: list[Job], hosts: list[Host]) -> tuple[list[Job], list[Job]]:
    """The waiting and the running jobs. One that needs a host that is down does not hold the others up."""
    cores = sum(host.cores for host in hosts if host.up)
    waiting = [job for job in jobs if job.state == JobState.WAITING and job.cores <= cores]
    return waiting, [job for job in jobs if job.state in UNDER_WAY]


def use_import_path(settings: Settings) -> None:
    sys.path += [folder for folder in settings.import_path if folder not in sys.path]


def step(bridge: Bridge, settings: Settings) -> bool:
    """Start what can start. Return False if the machine or the jobs proved not to be as they seemed."""
    use_import_path(settings)
    choose, allocate = policies.scheduling(settings.policy), policies.allocation(settings.allocation)
    for unused in bridge.partitions():
        if unused.state not in IN_USE:
            bridge.free_partition(unused.id)
    with bridge.store.transaction():  # a job that has just ended must not be missing from both the running and the free
        jobs, hosts = bridge.jobs(), bridge.machine()
        if any(each.state not in IN_USE for each in bridge.partitions()):
            return False
    for job in choose(time.time(), *eligible(jobs, hosts), sum(host.free_cores for host in hosts)):
        with bridge.store.transaction():
            hosts = [host for host in bridge.machine() if host.up]
            if job.cores > sum(host.free_cores for host in hosts):
                return False
            partition = bridge.create_partition(allocate(job.cores, hosts))
        if not (bridge.boot_partition(partition) and bridge.start_job(job.id, partition)):
            return False
    return True


def serve(bridge: Bridge) -> None:
    store = bridge.store
    last_retry = time.monotonic()
    while any(map(store.has, (JobState.WAITING, *UNDER_WAY))):
        settings, problem = store.settings(), None
        try:
            settled = step(bridge, settings)
        except QueueError as error:  # tonight's runs matter more than their order
            problem = f"{error}; the default policies stand in"
            if problem != store.note("problem"):
                sys.excepthook(type(error), error, error.__traceback__)
            settled = step(bridge, Settings())
        if problem != store.note("problem"):
            store.set_note("problem", problem)
        down = [host.name for host in bridge.machine() if not host.up]
        if down and time.monotonic() - last_retry >= _RETRY_SECONDS:
            last_retry = time.monotonic()
            threading.Thread(target=_retry, args=(store.folder, down)).start()
        if settled:
            bridge.wait(_RETRY_SECONDS)


def _retry(folder: str, hosts: list[str]) -> None:
    Bridge(folder).survey(hosts)
    bell.tell_scheduler(folder)


def main(folder: str) -> None:
    machine.unbind()
    bridge = Bridge(folder)
    try:
        while True:
            with bridge.in_charge():
                serve(bridge)
            if not bridge.jobs():  # one may have come, and its scheduler given way, while this one was leaving
                return
    except InChargeError:
        return


if __name__ == "__main__":
    main(*sys.argv[1:])
