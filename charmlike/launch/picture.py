"""What the PEs are doing, for a job that is being cut short."""

import asyncio
import re

from charmlike.launch.process import Process
from charmlike.launch.watch import Watch

_TIME_TO_ANSWER = 0.5
_MOST_STACKS = 3
_INNERMOST_FRAME = re.compile(r'^Current thread .*\n +(File ".*", line \d+) (in .*)', re.MULTILINE)


async def picture(processes: list[Process], watch: Watch) -> list[str]:
    asked = [process for process in processes if process.scheduling]
    for process in asked:
        process.ask("inspect")
    if asked:
        await asyncio.wait([process.snapshot for process in asked], timeout=_TIME_TO_ANSWER)
    snapshots = [process.snapshot.result() for process in asked if process.snapshot.done()]
    silent = [process.pe for process in asked if not process.snapshot.done()]

    from charmlike.runtime.stuck import describe

    lines = describe(snapshots).splitlines()
    if silent:  # they are in C code, which runs no Python signal handler
        await watch.start()
    for position, pe in enumerate(silent):
        running = watch.running(pe)
        lines.append(
            f"  PE {pe} does not answer" + (f": it has been in {running[0]} for {running[1]:.1f} s" if running else "")
        )
        if position < _MOST_STACKS and (frame := _INNERMOST_FRAME.search(await watch.stack_of(pe))):
            lines.append(f"    {frame[1]}, {frame[2]}")
    if late := [str(process.pe) for process in processes if not process.joined]:
        lines.append(f"  PE {', '.join(late)} had not reached charm.start")
    return lines
