"""What `charm.start` does: check the program, join the job, run this PE, and leave."""

import atexit
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from types import FrameType, FunctionType
from typing import Any, NoReturn

from charmlike import balancing, leftovers
from charmlike.launch.options import split_runtime_options
from charmlike.launch.pe.member import Member, join  # importing it claims this PE's place, before a subprocess can
from charmlike.options import Options
from charmlike.runtime.chares.chare import Chare
from charmlike.runtime.chares.classes import check_entry, validate
from charmlike.runtime.codec.definitions import note_script_names
from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.pe import Pe, activate
from charmlike.runtime.profile.recorder import Recorder
from charmlike.runtime.transport.shm import ShmTransport

Entry = Callable[[list[str]], Any]


def checked_entry(entry: Entry | None) -> Entry:
    if entry is None or not callable(entry) or (isinstance(entry, type) and not issubclass(entry, Chare)):
        raise CharmlikeError(f"charm.start needs a function or a chare class as its entry, not {entry!r}")
    if isinstance(entry, type | FunctionType):
        check_entry(entry)
    return entry


def check_classes(classes: Iterable[type[Chare]], modules: Iterable[str]) -> None:
    for cls in classes:
        validate(cls, Chare)
    for name in ("__main__", *modules):
        for value in list(vars(import_module(name)).values()):
            if isinstance(value, type) and issubclass(value, Chare) and value is not Chare:
                validate(value, Chare)


def run_job(adopt: Callable[[Pe, str], None], entry: Entry, options: Options, readonlies: object) -> NoReturn:
    args, runtime_options = split_runtime_options(sys.argv)
    note_script_names()
    member = join()
    layout = member.layout
    transport = open_transport(member, options.message_memory or layout.memory // 2)
    pe = Pe(layout, transport, Recorder(member.profile_fd, layout.pe, layout.pes), member, readonlies)
    activate(pe)
    adopt(pe, member.job_id)
    member.on_inspect(partial(inspect, pe))
    member.on_repeated_stop(partial(pe.services.later, 0, pe.scheduler.stop))
    balancing.configure(pe, runtime_options)
    restart = runtime_options.get("+restart")
    try:
        pe.run(entry, args, os.path.abspath(restart[-1]) if restart else None)
        status = member.leave()
    finally:  # the agent's request to stop may come just as the scheduler has stopped
        leftovers.finish_at_exit()
    transport.close()
    leftovers.release(pe)
    raise SystemExit(status)


def open_transport(member: Member, limit: int) -> ShmTransport:
    layout = member.layout
    if member.transport == "shm":
        return ShmTransport(member.transport_fd, layout.pe, layout.pes, layout.neighbours, limit)
    from charmlike.runtime.transport.connecting import connect, mpi, zeromq

    wire = mpi() if member.transport == "mpi" else zeromq(layout, member.address, member.keys, member.exchange)
    transport = connect(member.transport_fd, layout, limit, member.host_names, wire)
    atexit.register(transport.close)  # however the PE ends, its thread must not outlive MPI
    return transport


def inspect(pe: Pe, frame: FrameType | None) -> dict[str, Any]:
    from charmlike.runtime.control.snapshot import snapshot

    return snapshot(pe.directory, frame)
