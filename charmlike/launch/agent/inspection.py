"""What the PEs are doing, for a job that is being cut short."""

import asyncio
import re
from typing import Any, NamedTuple

from charmlike.launch.agent.process import Process
from charmlike.launch.agent.watch import Watch

_TIME_TO_ANSWER = 0.5
_MOST_STACKS = 3
_INNERMOST_FRAME = re.compile(r'^Current thread .*\n +(File ".*", line \d+) (in .*)', re.MULTILINE)


class Part(NamedTuple):
    """One host's."""

    snapshots: list[Any]
    lines: list[str]  # on the PEs that gave none
    late: list[int]  # the PEs that have not joined


async def take(processes: list[Process], watch: Watch) -> Part:
    asked = [process for process in processes if process.scheduling]
    for process in asked:
        process.snapshot = asyncio.get_running_loop().create_future()
        process.ask("inspect")
    if asked:
        await asyncio.wait([process.snapshot for process in asked], timeout=_TIME_TO_ANSWER)
    snapshots = [process.snapshot.result() for process in asked if process.snapshot.done()]
    silent = [process.pe for process in asked if not process.snapshot.done()]
    lines = []
    if silent:  # they are in C code, which runs no Python signal handler
        await watch.start()
    for position, pe in enumerate(silent):
        running = watch.running(pe)
        lines.append(
            f"  PE {pe} does not answer" + (f": it has been in {running[0]} for {running[1]:.1f} s" if running else "")
        )
        if position < _MOST_STACKS and (frame := _INNERMOST_FRAME.search(await watch.stack_of(pe))):
            lines.append(f"    {frame[1]}, {frame[2]}")
    return Part(snapshots, lines, [process.pe for process in processes if not process.joined])


def describe(parts: list[Part]) -> list[str]:
    from charmlike.runtime import stuck

    lines = stuck.describe([snapshot for part in parts for snapshot in part.snapshots]).splitlines()
    lines += [line for part in parts for line in part.lines]
    if late := [str(pe) for part in parts for pe in part.late]:
        lines.append(f"  PE {', '.join(late)} had not reached charm.start")
    return lines
