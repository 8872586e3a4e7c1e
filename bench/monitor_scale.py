"""The root agent's CPU and inbound bytes from 64 to 8,192 PEs, on generated profiles.

python bench/monitor_scale.py [real] [simulated]

real:      a Monitor for each host of 128 PEs or fewer, linked by ZeroMQ with CURVE on loopback. The root has a process
           of its own, which is what is measured; the other agents share one.
simulated: hosts of 8 PEs, up to 1,024 of them. The tree's merging and coding run in one process with no sockets, and
           the root's part is timed.
Making up the root's own PEs is not counted in either.
"""

import asyncio
import math
import multiprocessing
import os
import socket
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import uvloop
import zmq

from charmlike.viz.filters import Filters
from charmlike.viz.frame import Frame, Names, merge, worth_showing
from charmlike.viz.history import History
from charmlike.viz.monitor import JobInfo, Monitor, Tree
from charmlike.viz.wire import Decoder, Encoder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/viz"))
from generated import Generated, job_of

SIZES = (64, 256, 1024, 4096, 8192)
WARM_SECONDS, SECONDS = 1, 3


class Prepared(Generated):
    """Makes its frames before the job begins, so that making them neither counts nor delays the other agents."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        self.frames = [Generated.read(self, 100 * tick) for tick in range(1, 10 * (WARM_SECONDS + SECONDS) + 1)]

    def read(self, until: int, *, latest: bool = True, last: bool = False) -> Frame:
        due = [self.frames.pop(0) for _ in range(sum(frame.end <= until for frame in self.frames))]
        return merge(due) if due else Frame(self.names, until, until)


async def host_agents(job: JobInfo, trees: list[Tree]) -> tuple[float, float]:
    """Returns this process's cores, and the inbound bytes a second of its first agent."""
    monitors = [
        Monitor(
            job, dict.fromkeys(job.hosts[tree.host], -1), record=None, stack_of=no_stack, tree=tree, source=Prepared
        )
        for tree in trees
    ]
    for monitor in monitors:
        await monitor.start()
    readings = []
    for second in (WARM_SECONDS, WARM_SECONDS + SECONDS):
        await asyncio.sleep(trees[0].origin_ns / 1e9 + second + 0.09 - time.monotonic())
        readings.append((time.process_time(), monitors[0].bytes_received))
    await asyncio.gather(*(monitor.close() for monitor in monitors))
    return (readings[1][0] - readings[0][0]) / SECONDS, (readings[1][1] - readings[0][1]) / SECONDS


async def no_stack(pe: int) -> str:
    return ""


def run_agents(job: JobInfo, trees: list[Tree]) -> tuple[float, float]:
    return uvloop.run(host_agents(job, trees))


def real(pes: int) -> tuple[int, float, float]:
    job = job_of(pes, min(pes // 8, 128), str(os.getpid()))
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in job.hosts]
    addresses = tuple(f"tcp://127.0.0.1:{listener.getsockname()[1]}" for listener in listeners)
    for listener in listeners:
        listener.close()
    keys, origin = zmq.curve_keypair(), time.monotonic_ns() + int(1e9 * (1 + pes / 2000))
    trees = [Tree(host, addresses, *keys, origin) for host in range(len(job.hosts))]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        root, _ = processes.map(run_agents, (job, job), (trees[:1], trees[1:]))
    return len(job.hosts), *root


def simulated(pes: int) -> tuple[int, float, float]:
    job, filters, history = job_of(pes, 8), Filters(), History()
    tree = Tree(0, ("",) * len(job.hosts), b"", b"", 0)
    names = [Names() for _ in job.hosts]
    sources = [Generated(job, host, own, filters, 0) for host, own in zip(job.hosts, names, strict=True)]
    encoders = [Encoder() for _ in job.hosts]
    decoders = [Decoder(names[host and tree.parent(host)], job) for host in range(len(job.hosts))]
    seconds, inbound = 0.0, 0

    def reduce(host: int, until: int) -> Frame:
        nonlocal seconds, inbound
        records = {child: encoders[child].encode(reduce(child, until)) for child in tree.children(host)}
        frames = [sources[host].read(until)]
        began = time.thread_time()
        frames += (frame for child, record in records.items() for frame in decoders[child].feed(record))
        frame = merge(frames, merge_states=filters.merge)
        frame.tables["running"] = worth_showing(job, frame.tables["running"])
        if host == 0:
            history.add(frame)
            seconds += time.thread_time() - began
            inbound += sum(map(len, records.values()))
        return frame

    for until in range(100, 1001, 100):
        reduce(0, until)
    return len(job.hosts), seconds, inbound


def judge(kind: str) -> bool:
    results = []
    for pes in SIZES:
        hosts, cores, inbound = {"real": real, "simulated": simulated}[kind](pes)
        print(f"{kind}: {pes:5} PEs on {hosts:4} hosts: root {cores:.2%} of a core, {inbound / 1000:.1f} kB/s inbound")
        results.append((cores, inbound))
    allowed = math.log(SIZES[-1]) / math.log(SIZES[0])
    growth = [last / first for first, last in zip(results[0], results[-1], strict=True)]
    print(f"{kind}: CPU grew {growth[0]:.2f}x and bytes {growth[1]:.2f}x; the logarithm grows {allowed:.2f}x")
    return max(growth) <= allowed and max(cores for cores, _ in results) < 0.1


if __name__ == "__main__":
    sys.exit(sum(not judge(kind) for kind in sys.argv[1:] or ("real", "simulated")))
