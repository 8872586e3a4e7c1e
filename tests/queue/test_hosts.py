"""Loopback addresses stand for hosts, and a script for ssh."""

import json

import pytest
from jobs import wait_until

SHELL = """#!/bin/sh
if [ -e "$(dirname "$0")/$1.down" ]; then echo "no route to $1" >&2; exit 255; fi
exec sh -c "$2"
"""


@pytest.fixture
def lab(queue, two_cores):
    (shell := queue.folder / "a shell").write_text(SHELL)
    shell.chmod(0o755)
    (queue.folder / "nodes").write_text(f"host 127.0.0.2 ++cpus 1\nhost 127.0.0.3 ++bind {two_cores[1]}\n")
    queue("queue", "configure", "--nodelist", "nodes", "--remote-shell", f"'{shell}'")


def test_a_job_on_two_hosts_is_bound_watched_and_cancelled(queue, lab, two_cores):
    assert "needs 3 cores and the queue has 2" in queue("submit", "+p3", "gated.py", "a", status=2).stderr
    job = queue.submit("+p2", "gated.py", "a")
    queue.started("a")
    assert queue.listing()[job]["hosts"] == {"127.0.0.2": two_cores[:1], "127.0.0.3": two_cores[1:]}
    wait_until(lambda: 0.4 < (queue.listing()[job]["utilization"] or 0) < 0.6, 60)
    assert "jobs are running on" in queue("queue", "configure", "--reset", status=2).stderr
    queue("cancel", job)
    cores = [[core] for core in two_cores]
    assert queue("logs", job).lines == [f"cores {cores}", "unwound", "charmlike: the job was cancelled"]
    assert json.loads(queue("report", job, "--json").stdout)["hosts"] == 2


def test_a_host_that_fails_to_boot_is_down_and_the_job_waits_again(queue, lab):
    queue.release()
    (queue.folder / "127.0.0.2.down").touch()
    wide, narrow = queue.submit("+p2", "gated.py", "wide"), queue.submit("gated.py", "narrow")
    queue("wait", narrow)
    table = queue("queue").stdout
    assert "127.0.0.2 is down: no route to 127.0.0.2" in table and "the hosts that are up have 1" in table
    assert queue.bridge.job(wide).state == "waiting"
    (queue.folder / "127.0.0.2.down").unlink()
    queue("queue", "configure")
    queue("wait", wide)
    assert queue.starts() == ["narrow", "wide"]
