"""`charmlike run` as the head of a job: start it on its hosts, and again if a PE dies."""

import os
import socket
import sys
import time
from contextlib import suppress

from charmlike.launch.cluster import commands, network
from charmlike.launch.cluster.head import Head
from charmlike.launch.cluster.orders import Post
from charmlike.launch.cluster.placement import Cluster
from charmlike.launch.cluster.stdin import Input
from charmlike.launch.options import with_restart
from charmlike.launch.outcome import Outcome
from charmlike.launch.pe.ticket import CALL
from charmlike.launch.plan import Plan


async def run_tries(plan: Plan, cluster: Cluster, caller: socket.socket | None) -> Outcome:
    began = time.monotonic()
    transport = "mpi" if plan.transport == "mpi" else "zmq"
    describe = commands.for_ranks if transport == "mpi" else commands.for_hosts
    stdin = Input(replayable=plan.retries > 0)
    call = [int(word) for word in os.environ.pop(CALL, "").split()]
    request = None
    if call:
        with open(call[0], "rb") as file:
            file.seek(0)
            request = file.read()
    checkpoint = None
    retries = 0
    while True:
        shares = cluster.spread(plan.pes)
        posts = [
            Post(index, host.node.name, list(pes), host.address, _toward(host.address), list(host.node.bind))
            for index, (host, pes) in enumerate(shares)
        ]
        head = Head(plan, posts, transport, prints_report=caller is None, stdin=stdin, request=request)
        if caller:
            head.follow_caller(caller)
        starts = describe(cluster, [host for host, _ in shares], head.orders, posts)
        outcome = await head.run(starts, time.monotonic() - began)

        cluster = cluster.without(head.lost)
        # A host that will not start at first is the user's to look into. Later it has gone the way of the others.
        unlucky = outcome.died or (retries > 0 and not head.started and bool(head.lost))
        if not (unlucky and head.may_retry and retries < plan.retries and cluster.hosts):
            break
        retries += 1
        if checkpoint := head.checkpoint or checkpoint:
            plan.command = with_restart(plan.command, checkpoint)
        stdin.rewind()
        news = [outcome.report] if caller else []
        news.append(f"charmlike: retry {retries} of {plan.retries}, from {_origin(plan)}")
        if head.lost:
            news[-1] = f"{news[-1]}, without host {', '.join(sorted(head.lost))}"
        if plan.record and head.started and os.path.isfile(plan.record):
            with suppress(OSError):
                news.append(f"charmlike: the recording so far is in {_set_aside(plan.record)}")
        with suppress(OSError):
            print(*news, sep="\n", file=sys.stderr, flush=True)
    if call:
        with open(call[1], "wb") as file:
            file.write(head.reply)
            file.seek(0)  # the caller shares this position
    return outcome


def _toward(address: str | None) -> str | None:
    return network.source_toward(address) if address else None


def _origin(plan: Plan) -> str:
    if "+restart" not in plan.command:
        return "the beginning, as there is no checkpoint yet"
    return f"the checkpoint in {plan.command[plan.command.index('+restart') + 1]}"


def _set_aside(path: str) -> str:
    number = 1
    while os.path.lexists(aside := f"{path}.{number}"):
        number += 1
    os.rename(path, aside)
    return aside
