"""One host of a job that has a head: `charmlike run`, but taking orders. cluster/boot.py starts it.

This module keeps its name, so that a host with another version of charmlike can say so.
"""

import io
import os
import socket
import sys

from charmlike.launch import keeper, resources
from charmlike.launch.cluster import orders
from charmlike.launch.options import UsageError
from charmlike.launch.outcome import Outcome
from charmlike.launch.pe import copies
from charmlike.launch.pe.program import Program
from charmlike.launch.pe.streams import Streams


def main(name: str, descriptor: int) -> int:
    copies.stand_alone()
    try:
        job, posts = orders.decode(orders.receive(descriptor))
        post = next(post for post in posts if post.name == name)
        plan = job.plan(len(post.pes))
        program = Program(plan.command)
        resources.bind(post.bind)
        file_limit = resources.raise_file_limit(plan.pes)
    except UsageError as error:
        return orders.refuse(name, str(error))

    # Standard input closes when the head has gone. PE 0 gets a pipe in its place.
    reader, writer = os.pipe()
    lifeline, stdin = io.FileIO(os.dup(0)), io.FileIO(writer, "w")
    os.dup2(reader, 0)
    os.close(reader)
    streams = Streams(post.pes, merged=job.merged)

    def supervise(cores: int, listener: socket.socket, from_keeper: socket.socket) -> Outcome:
        from charmlike.launch.agent.loop import in_new_loop
        from charmlike.launch.cluster.host_agent import HostAgent

        async def serve() -> Outcome:
            agent = HostAgent(job, post, cores, streams)
            agent.follow_keeper(from_keeper)
            agent.follow_head(lifeline.fileno(), writer)
            return await agent.run(listener)

        return in_new_loop(serve())

    return keeper.run_host(post.pes, program, streams, file_limit, [lifeline, stdin], supervise)


if __name__ == "__main__":
    _ours = sys.modules["__main__"]  # a PE's program takes its place
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
