"""One host of a job that has a head: `charmlike run`, but taking orders. boot.py starts it."""

import io
import json
import os
import socket
import sys

from charmlike.launch import copies, launcher, orders
from charmlike.launch.options import UsageError
from charmlike.launch.outcome import MISUSED, Outcome
from charmlike.launch.program import Program
from charmlike.launch.streams import Streams


def main(name: str, descriptor: int) -> int:
    copies.stand_alone()
    with open(descriptor) as file:
        file.seek(0)
        text = file.read()
    try:
        # First, and by name: in another version the rest may mean something else.
        if difference := orders.difference(orders.versions(), json.loads(text)["versions"], "the launcher"):
            raise UsageError(difference)
        job, posts = orders.decode(text)
        post = next(post for post in posts if post.name == name)
        plan = job.plan(len(post.pes))
        program = Program(plan.command)
        launcher.bind(post.bind)
        file_limit = launcher.raise_file_limit(plan.pes)
    except UsageError as error:
        print(orders.REFUSAL + json.dumps([name, str(error)]), file=sys.stderr)
        return MISUSED

    # Standard input closes when the head has gone. PE 0 gets a pipe in its place.
    reader, writer = os.pipe()
    lifeline, stdin = io.FileIO(os.dup(0)), io.FileIO(writer, "w")
    os.dup2(reader, 0)
    os.close(reader)
    streams = Streams(post.pes, merged=job.merged)

    def supervise(cores: int, listener: socket.socket, keeper: socket.socket) -> Outcome:
        from charmlike.launch.agent import in_new_loop
        from charmlike.launch.linked import LinkedAgent

        async def serve() -> Outcome:
            agent = LinkedAgent(job, post, cores, streams)
            agent.follow_keeper(keeper)
            agent.follow_head(lifeline.fileno(), writer)
            return await agent.run(listener)

        return in_new_loop(serve())

    return launcher.run_host(plan, post.pes, program, streams, file_limit, [lifeline, stdin], supervise)


if __name__ == "__main__":
    _ours = sys.modules["__main__"]  # a PE's program takes its place
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
