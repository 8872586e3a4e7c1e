"""Loopback addresses stand for hosts, and a script for ssh."""

import json
from pathlib import Path

import pytest
from jobs import CHARMLIKE, start_command, wait_until

import charmlike

SHELL = """#!/bin/sh
if [ -e "$(dirname "$0")/$1.down" ]; then echo "no route to $1" >&2; exit 255; fi
exec sh -c "$2"
"""


@pytest.fixture
def lab(queue, two_cores):
    (shell := queue.folder / "a shell").write_text(SHELL)
    shell.chmod(0o755)
    (queue.folder / "nodes").write_text(f"host 127.0.0.2 ++cpus 1\nhost 127.0.0.3 ++bind {two_cores[1]}\n")
    queue("queue", "configure", "--nodelist", "nodes", "--remote-shell", f"'./{shell.name}'")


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


def test_a_host_whose_setup_fails_is_down(queue):
    queue.release()
    (queue.folder / "nodes").write_text(
        "group a\n127.0.0.4\ngroup b ++cpus 1\n127.0.0.2 ++setup source ./env\n127.0.0.3"
    )
    (queue.folder / "env").touch()
    assert "2 of 2 cores free" in queue("queue", "configure", "--nodelist", "nodes", "--nodegroup", "b").stdout
    (queue.folder / "env").unlink()
    queue("wait", queue.submit("gated.py", "a"))
    assert "127.0.0.2 is down: ++setup failed" in queue("queue").stdout


def test_a_host_with_another_version_is_down(queue, network):
    topology = Path(charmlike.__file__).with_name("topology.py")
    (other := queue.folder / "other.py").write_text(topology.read_text() + "\n")
    configure = network.on("login", [*CHARMLIKE, "queue", "configure", "--hosts", "h[1-2]:1"])
    with network.replaced("h2", topology, other), start_command(configure, env=network.env) as command:
        free, down, _ = command.finish(linger=5).lines
    assert free.startswith("1 of 1 core free") and down.startswith("h2 is down: it has charmlike with checksum")


def test_the_hosts_can_change_once_the_last_job_has_ended(queue):
    queue.release()
    queue("wait", queue.submit("gated.py", "a"))
    assert "1 of 1 core free" in queue("queue", "configure", "--hosts", "127.0.0.2:1").stdout


def test_a_remote_shell_that_cannot_be_read_is_not_stored(queue):
    assert "needs a command" in queue("queue", "configure", "--remote-shell", "'ssh", status=2).stderr
    assert queue.bridge.store.note("settings") is None
