"""The agent, and the head, of a job whose PEs mpiexec or srun started. They are a PE's children: see ranks.py."""

import asyncio
import os
import select
import signal
import socket
import time
from contextlib import suppress
from typing import Any

from charmlike.launch import cleanup, linux, wire
from charmlike.launch.agent.agent import Agent
from charmlike.launch.agent.loop import in_new_loop
from charmlike.launch.cluster import orders
from charmlike.launch.pe.streams import Streams
from charmlike.launch.plan import Plan
from charmlike.launch.resources import raise_file_limit
from charmlike.launch.timing import TIME_TO_FINALIZE, TIME_TO_UNWIND


async def _be_head(parent: socket.socket, command: list[str], fields: list[Any]) -> None:
    from charmlike.launch.cluster.head import Head

    plan = Plan()
    plan.command = command
    posts = [orders.Post(*post) for post in fields]
    head = Head(plan, posts, "mpi", prints_report=True)
    wire.send(parent, orders.encode(head.orders, posts))
    await head.run([])


async def _be_agent(
    command: list[str], pids: dict[int, int], cores: list[int], text: str | None, listener: int
) -> None:
    os.sched_setaffinity(0, cores)  # the first PE may have been bound to one
    if text:
        from charmlike.launch.cluster.host_agent import HostAgent

        job, posts = orders.decode(text)
        post = next(post for post in posts if post.pes[0] in pids)
        agent: Agent = HostAgent(job, post, linux.usable_cores(), Streams((), merged=job.merged))
    else:
        plan = Plan()
        plan.command, plan.pes = command, len(pids)
        agent = Agent(plan, list(pids), linux.usable_cores(), Streams(()), prints_report=True)
    living = {}
    for pe, pid in pids.items():
        with suppress(ProcessLookupError):
            living[pe] = linux.open_process(pid)
    agent.follow_guests(pids, living)
    asyncio.get_running_loop().add_signal_handler(wire.INTERRUPT, agent.interrupt)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {wire.INTERRUPT})
    with socket.socket(fileno=listener) as server:
        await agent.run(server)
    # After a death, MPI_Finalize would wait for the dead rank for ever.
    _see_off(list(living.values()), 2 * TIME_TO_UNWIND if agent.release_guests() else TIME_TO_FINALIZE)
    cleanup.end_marked()


def _see_off(pes: list[int], patience: float) -> None:
    deadline = time.monotonic() + patience
    for pe in pes:
        ended = select.poll()
        ended.register(pe, select.POLLIN)
        if not ended.poll(max(0, deadline - time.monotonic()) * 1000):
            with suppress(ProcessLookupError):
                linux.signal_process(pe, signal.SIGKILL)


if __name__ == "__main__":
    _parent = socket.socket(fileno=0)
    _role, *_request = wire.Inbox(_parent).wait()
    raise_file_limit(0)
    in_new_loop(_be_head(_parent, *_request) if _role == "head" else _be_agent(*_request))
    os._exit(0)
