"""The agent that a PE started by plain `python` spawns. It hosts the monitor, and goes when the PE has gone."""

import os
import select
import sys

from charmlike.launch import cleanup, linux
from charmlike.launch.timing import MONITOR_DELAY


def main(pe: int, profile: int, stack: int, command: list[str]) -> None:
    try:
        ended = linux.open_process(pe)
        if os.getppid() == pe and not select.select([ended], [], [], MONITOR_DELAY)[0]:
            _monitor(pe, ended, profile, stack, command)
    except ProcessLookupError:
        pass
    cleanup.end_marked()


def _monitor(pe: int, ended: int, profile: int, stack: int, command: list[str]) -> None:
    import asyncio

    import uvloop

    from charmlike.launch.agent.watch import Watch

    async def serve() -> None:
        gone = asyncio.Event()
        asyncio.get_running_loop().add_reader(ended, gone.set)
        watch = Watch(command, ((0,),), linux.usable_cores(), {0: profile}, stack, lambda _: pe)
        await watch.start()
        await gone.wait()
        await watch.close()

    uvloop.run(serve())


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
