import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import wait_until

from charmlike.jobs import machine
from charmlike.jobs.bridge import Bridge
from charmlike.jobs.model import QueueError


def test_the_scheduler_in_the_docs(queue, two_cores):
    page = (Path(__file__).parents[2] / "docs/queue.md").read_text()
    (source,) = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "Bridge" in block]
    (queue.folder / "widest.py").write_text(source)
    queue.release()
    jobs = ["gated.py narrow", "+p2 gated.py wide 5"]
    done = subprocess.run([sys.executable, "widest.py", *jobs], capture_output=True, text=True, timeout=90)
    assert (done.stdout, done.stderr) == ("q1 completed 0\nq2 failed 5\n", "")
    assert queue.starts() == ["wide", "narrow"]


def test_the_life_of_a_partition(queue, two_cores):
    bridge, one = queue.bridge, {machine.LOCAL: two_cores[1:]}
    (queue.folder / "app.py").write_text(
        "import signal\nsignal.signal(signal.SIGUSR1, lambda *_: open('signalled', 'w').close())\n"
        + (queue.folder / "gated.py").read_text()
    )
    with bridge.in_charge():
        with pytest.raises(QueueError, match="another scheduler"), Bridge(queue.state).in_charge():
            pass
        job, wide = bridge.add_job(["app.py", "a"]), bridge.add_job(["+p2", "app.py", "b"])
        partition = bridge.create_partition(one)
        for cores in (two_cores, two_cores[:1] * 2, [99999]):
            with pytest.raises(QueueError, match="is not free"):
                bridge.create_partition({machine.LOCAL: cores})
        assert bridge.partitions() == [(partition, "configuring", one)] and bridge.machine()[0].free_cores == 1
        with pytest.raises(QueueError, match="is configuring"):
            bridge.start_job(job, partition)
        assert bridge.boot_partition(partition) and bridge.partition(partition).state == "ready"
        with pytest.raises(QueueError, match="needs 2 cores"):
            bridge.start_job(wide, partition)
        with pytest.raises(QueueError, match="not running"):
            bridge.signal_job(job, signal.SIGUSR1)
        bridge.cancel_job(wide)
        assert not bridge.start_job(wide, partition)
        assert bridge.start_job(job, partition) and bridge.partition(partition).state == "busy"
        bridge.signal_job(job, signal.SIGUSR1)  # before there is a PE to take it
        wait_until((queue.folder / "signalled").exists, 60)
        queue.started("a")
        bridge.signal_job(job, signal.SIGSTOP)
        wait_until(lambda: "stopped" in [process.status() for process in queue.processes()])
        bridge.signal_job(job, signal.SIGCONT)
        wait_until(lambda: "stopped" not in [process.status() for process in queue.processes()])
        (shepherd,) = queue.processes("charmlike.jobs.shepherd")
        shepherd.suspend()
        bridge.free_partition(partition)
        assert bridge.partition(partition).state == "deallocating" and bridge.machine()[0].free_cores == 1
        shepherd.resume()
        while bridge.jobs():
            bridge.wait()
        assert bridge.job(job).state == "cancelled" and bridge.partition(partition).state == "free"
        assert bridge.machine()[0].free_cores == 2


def test_numa_nodes_are_read_for_the_whole_machine(tmp_path):
    cores = sorted(core for node in machine.local_nodes() for core in node)
    for core in cores:
        (tmp_path / f"devices/system/cpu/cpu{core}/node{int(core != cores[0])}").mkdir(parents=True)
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores[:1])
    try:
        assert machine.local_nodes(str(tmp_path)) == [node for node in (cores[:1], cores[1:]) if node]
        assert os.sched_getaffinity(0) == {cores[0]}
    finally:
        os.sched_setaffinity(0, before)
