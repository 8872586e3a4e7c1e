"""Monitors with real sockets: clients, plug-ins, and the overlay on loopback."""

import asyncio
import os
import random
import socket
import subprocess
import sys
import time
import uuid
from contextlib import asynccontextmanager

import numpy as np
import pytest
import uvloop
import zmq
import zmq.asyncio
from generated import Generated, job_of, odd_pe
from jobs import needs
from pages import Host

from charmlike import viz
from charmlike.viz import client, overlay
from charmlike.viz.address import address
from charmlike.viz.frame import TIMELESS, merge
from charmlike.viz.monitor import Monitor, Tree
from charmlike.viz.wire import Decoder


async def stack_of(pe):
    return f"the stack of PE {pe}"


async def until(condition):
    async with asyncio.timeout(20):
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(0.02)


@asynccontextmanager
async def monitored(record=None):
    with Host(2, uuid.uuid4().hex) as host:
        monitor = Monitor(host.job, host.pages, record=record and str(record), stack_of=stack_of)
        await monitor.start()
        try:
            yield host
        finally:
            await monitor.close()


def test_a_job_is_found_asked_and_recorded(tmp_path):
    async def main():
        async with monitored(tmp_path / "run") as host:
            host.drivers[0].start("Block.step")
            await asyncio.sleep(0.25)
            assert host.job.id in client.job_ids()
            assert await asyncio.to_thread(client.stack, host.job.id, 1) == "the stack of PE 1"
            recent = await asyncio.to_thread(viz.recent, host.job.id, 0.05)
            assert 0.05 <= recent.seconds < 0.1
            assert recent.busy == pytest.approx([1, 0], abs=0.2)
        assert host.job.id not in client.job_ids()

    uvloop.run(main())
    profile = viz.load(tmp_path / "run")
    assert profile.summary["complete"]
    assert profile.summary["per_pe"][0]["Block.step"] >= 0.25
    assert profile.per_pe.sum(axis=1) == pytest.approx([profile.seconds] * 2)


def test_bad_clients_change_nothing(tmp_path, capfd):
    def pester(job_id):
        garbage = [b"", b"\n", b"[1]\n", b"[" * 1000 + b"\n", b'{"want": "stack", "pe": 99}\n', b'{"want": "stream"}\n']
        for data in [*garbage, b'{"want": "history", "ms": -5}\n', random.Random(5).randbytes(5000)] * 5:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(address(job_id))
                connection.sendall(data)

    async def main():
        async with monitored(tmp_path / "run") as host:
            with client.connect(host.job.id, {"want": "stream"}), socket.socket(socket.AF_UNIX) as silent:
                silent.connect(address(host.job.id))
                await asyncio.to_thread(pester, host.job.id)
                await asyncio.sleep(0.25)
                assert (await asyncio.to_thread(viz.recent, host.job.id)).seconds >= 0.24

    uvloop.run(main())
    assert viz.load(tmp_path / "run").summary["complete"]
    assert capfd.readouterr().err == ""


def test_a_stalled_client_gets_coarse_frames_and_loses_no_time():
    job = job_of(256, 256, uuid.uuid4().hex)

    async def main():
        monitor = Monitor(job, dict.fromkeys(range(256)), record=None, stack_of=stack_of, tree=None, source=source)
        await monitor.start()
        with client.connect(job.id, {"want": "stream"}) as connection:
            await asyncio.sleep(2.5)
            reading = asyncio.create_task(asyncio.to_thread(connection.makefile("rb").read))
            await asyncio.sleep(0.3)
            await monitor.close()
            return list(Decoder().feed(await reading))

    def source(*args):
        return Generated(*args[:-1], time.monotonic_ns() // 1_000_000)

    frames = uvloop.run(main())
    assert max(frame.scale for frame in frames) > 1
    assert merge(frames, TIMELESS).tables["profile"][:, 2].sum() == 256_000 * frames[-1].end


def test_another_user_cannot_attach():
    needs(os.geteuid() == 0, "root, to be another user")
    source = """
import os, socket, sys
from contextlib import suppress
os.setuid(int(sys.argv[2]))
connection, data = socket.socket(socket.AF_UNIX), b""
connection.connect("\\0" + sys.argv[1])
with suppress(ConnectionError):
    connection.sendall(b'{"want": "stream"}\\n')
    data = connection.recv(9)
print(data)
"""

    async def main():
        async with monitored() as host:
            commands = [[sys.executable, "-c", source, address(host.job.id)[1:], uid] for uid in ("0", "65534")]
            return [await asyncio.to_thread(subprocess.check_output, command) for command in commands]

    assert uvloop.run(main()) == [b"b'charmlike'\n", b"b''\n"]


def test_a_socket_that_another_user_holds_is_not_trusted():
    needs(os.geteuid() == 0, "root, to be another user")
    job_id = uuid.uuid4().hex
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address(job_id))
        os.seteuid(65534)
        try:
            listener.listen()
        finally:
            os.seteuid(0)
        with pytest.raises(viz.ProfileError, match="belongs to another user"):
            client.stack(job_id, 0)


def test_a_full_disk_is_reported(capfd):
    async def main():
        async with monitored("/dev/full"):
            pass

    with pytest.raises(OSError, match="No space left"):
        uvloop.run(main())
    assert "the recording /dev/full failed" in capfd.readouterr().err


def test_users_filters_and_sinks(tmp_path, monkeypatch, capfd):
    (tmp_path / "own_plugins.py").write_text("""
class Count:
    name = "count"
    def measure(self, window): return len(window.pes)
    def merge(self, one, other): return one + other

class Echo:
    def __init__(self, job): self.states = {}
    def add(self, frame): self.states |= frame.windows
    def close(self): print("counted", self.states[0]["count"])

class Broken(Echo):
    def add(self, frame): raise KeyError("oops")
""")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CHARMLIKE_FILTERS", "own_plugins:Count")
    monkeypatch.setenv("CHARMLIKE_SINKS", "own_plugins:Broken, own_plugins:Echo, own_plugins:Missing")

    async def main():
        async with monitored():
            pass

    uvloop.run(main())
    out, err = capfd.readouterr()
    assert out == "counted 2\n"
    assert "the sink Broken failed" in err
    assert "CHARMLIKE_SINKS names own_plugins:Missing" in err


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def agents(job, record, source=Generated):
    keys, origin = zmq.curve_keypair(), time.monotonic_ns()
    addresses = tuple(f"tcp://127.0.0.1:{free_port()}" for _ in job.hosts)
    return [
        Monitor(
            job,
            dict.fromkeys(pes),
            record=str(record),
            stack_of=lambda pe, host=host: asyncio.sleep(0, f"PE {pe} on host {host}"),
            tree=Tree(host, addresses, *keys, origin, fanout=2),
            source=source,
        )
        for host, pes in enumerate(job.hosts)
    ]


def reporting(job):
    """How many PEs have reported the first millisecond."""
    return round(viz.recent(job.id, 1000).timeline[0].sum() * job.pes)


def test_the_tree_adds_a_late_host_and_does_not_wait_for_a_dead_one(tmp_path):
    job = job_of(7 * 64, 64, uuid.uuid4().hex)

    async def main():
        monitors = agents(job, tmp_path / "run")
        for host in (2, 3, 0, 1, 5):  # host 4, the parent of 5, comes late, and 6 never
            await monitors[host].start()
        await until(lambda: reporting(job) == 4 * 64)
        await monitors[4].start()
        await until(lambda: reporting(job) == 6 * 64)
        assert await asyncio.to_thread(client.stack, job.id, 200) == "PE 200 on host 3"
        await until(lambda: viz.recent(job.id, 1000).seconds > 1.1)
        await asyncio.gather(*(monitor.close() for monitor in monitors))

    uvloop.run(main())
    profile = viz.load(tmp_path / "run")
    assert profile.timeline[:1000].sum(axis=1) == pytest.approx(np.full(1000, 6 / 7))
    assert profile.filters[0]["statistics"]["pes"] == 6 * 64
    assert profile.filters[0]["outliers"][-1][1] == odd_pe(job)


def test_a_frame_that_is_repeated_counts_once(tmp_path, monkeypatch):
    monkeypatch.setattr(overlay, "REPEAT_SECONDS", 0.0)
    job = job_of(2, 1, uuid.uuid4().hex)

    async def main():
        monitors = agents(job, tmp_path / "run")
        for monitor in monitors:
            await monitor.start()
        await until(lambda: reporting(job) >= 2)
        await asyncio.gather(*(monitor.close() for monitor in monitors))

    uvloop.run(main())
    assert viz.load(tmp_path / "run").timeline.sum(axis=1).max() == pytest.approx(1)


def test_an_agent_without_the_jobs_key_is_not_heard(tmp_path):
    job = job_of(3, 1, uuid.uuid4().hex)

    async def main():
        root, member, stranger = agents(job, tmp_path / "run")
        await root.start()
        await member.start()
        tree = stranger._tree
        with zmq.asyncio.Context() as context, context.socket(zmq.DEALER) as link:
            link.curve_publickey, link.curve_secretkey = zmq.curve_keypair()
            link.curve_serverkey, link.linger = tree.public_key, 0
            with link.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH) as refusals:
                link.connect(tree.addresses[0])
                await asyncio.wait_for(refusals.recv_multipart(), 20)
        await until(lambda: reporting(job) == 2)
        await asyncio.gather(root.close(), member.close())

    uvloop.run(main())


def test_real_pages_on_two_hosts_are_aligned_by_the_clock_offset(tmp_path):
    job, keys, origin = job_of(2, 1, uuid.uuid4().hex), zmq.curve_keypair(), time.monotonic_ns() - 500_000_000
    addresses = (f"tcp://127.0.0.1:{free_port()}", "")

    async def main(host):
        # The two share a clock, so being told that one is 200 ms ahead must move its events back by as much.
        trees = [Tree(number, addresses, *keys, origin, 200_000_000 * number) for number in range(2)]
        monitors = [
            Monitor(job, {pe: host.pages[pe]}, record=str(tmp_path / "run"), stack_of=stack_of, tree=trees[pe])
            for pe in range(2)
        ]
        host.recorders[0].mark("before")
        host.recorders[1].mark("between")
        host.recorders[0].mark("after")
        for _ in range(5):
            host.drivers[0].sent(1, 8)
        host.drivers[1].received()
        for monitor in monitors:
            await monitor.start()
        await until(lambda: reporting(job) == 2)
        await asyncio.gather(*(monitor.close() for monitor in monitors))

    with Host(2) as host:
        uvloop.run(main(host))
    summary = viz.load(tmp_path / "run").summary
    ms = {mark["kind"]: mark["ms"] for mark in summary["marks"]}
    assert ms["before"] <= ms["between"] + 200 <= ms["after"]
    assert summary["queued"] == [0, 4]


def test_one_host_imports_no_zmq_and_the_package_no_numpy():
    source = """
import sys, charmlike.viz
assert "numpy" not in sys.modules
import charmlike.viz.monitor
assert not {"zmq", "aiohttp", "rich"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", source], check=True)
