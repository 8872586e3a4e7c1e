"""Jobs on hosts in network namespaces, started through a real sshd."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from cluster.programs import CENSUS, CHATTER, SOLVER, solvers_answer
from jobs import run_job, start_job, wait_until
from members import joined

import charmlike
from charmlike.viz import load


@pytest.fixture
def remote(network):
    return {"env": network.env, "through": partial(network.on, "login")}


def test_the_launchers_own_host_joins_others_and_an_alias(remote):
    assert run_job(CENSUS, 4, ["++hosts", "h1,localhost,alias"], **remote).lines == ["3 h1 h1 login h2"]


def test_arguments_paths_and_environment_arrive_exactly(remote, tmp_path):
    odd = "a 'b' \"c\" $HOME `d` \\ é\udcff\n*"
    folder = tmp_path / "it's a $folder"
    folder.mkdir()
    (folder / "mine.py").touch()
    source = "import mine, json\n" + joined("print(json.dumps([sys.argv, os.getcwd(), os.environ['ODD']])); finish()")
    remote["env"] = remote["env"] | {"ODD": odd}
    result = run_job(source, 2, [odd, "", "++hosts", "h[1-2]"], cwd=folder, **remote)
    assert list(map(json.loads, result.lines)) == [[["job.py", odd, ""], str(folder), odd]] * 2


def test_an_unreachable_host(network, remote):
    network.run("login", "ip route add unreachable 10.77.0.4")
    try:
        result = run_job(CENSUS, 2, ["++hosts", "h1,h3"], status=1, linger=10, **remote)
    finally:
        network.run("login", "ip route del unreachable 10.77.0.4")
    assert result.stderr.startswith("charmlike: cannot start on host h3: ssh ended with status 255")
    assert "No route to host" in result.stderr
    assert len(result.stderr.splitlines()) == 2


@pytest.mark.parametrize("fault", ["script", "version"])
def test_a_host_that_differs(network, remote, tmp_path, fault):
    for name in ("work", "empty"):
        (tmp_path / name).mkdir()
    topology = Path(charmlike.__file__).with_name("topology.py")
    (tmp_path / "other.py").write_text(topology.read_text() + "\n")
    path, substitute, cause = {
        "script": (tmp_path / "work", tmp_path / "empty", "cannot run job.py: No such file"),
        "version": (topology, tmp_path / "other.py", "it has charmlike with checksum"),
    }[fault]
    with network.replaced("h2", path, substitute):
        result = run_job(CENSUS, 2, ["++hosts", "h1,h2"], status=1, linger=10, cwd=tmp_path / "work", **remote)
    [line] = result.stderr.splitlines()
    assert line.startswith(f"charmlike: cannot start on host h2: {cause}")


def test_a_cut_link_ends_the_job_but_a_busy_pe_does_not(network, remote):
    with (
        start_job(CHATTER, 2, ["sum(range(10**12))", "++hosts", "h1,h3"], **remote) as busy,
        start_job(CHATTER, 2, ["++hosts", "h1,h2"], **remote) as job,
    ):
        busy.wait_for("acting")
        job.wait_for("running")
        with network.cut("h2"):
            result = job.finish(linger=5)  # on both sides of the cut
        assert (busy.process.poll(), busy.stderr) == (None, "")
    [line] = result.stderr.splitlines()
    assert result.status == 1
    assert line.startswith("charmlike: host h2 is lost")


def test_a_retry_carries_on_without_a_host_that_died(network, remote):
    with start_job(SOLVER, 3, ["++hosts", "h[1-3]", "++retries", 1], files={"hold": ""}, **remote) as job:
        job.wait_for("step 20")
        network.crash("h1")
        wait_until(lambda: "retry" in job.stderr)
        (job.folder / "hold").unlink()
        result = job.finish(linger=5)
    assert (result.status, result.lines[-1]) == (0, solvers_answer())
    assert result.stderr.startswith("charmlike: host h1 is lost")
    assert result.stderr.endswith("saved, without host h1\n")
    assert result.lines.count("step 0") == 1


def test_packet_loss(network, remote):
    with network.lossy("h2", 3):
        assert run_job(SOLVER, 2, ["++hosts", "h1,h2"], timeout=90, linger=5, **remote).lines[-1] == solvers_answer()


def test_clocks_are_aligned_over_a_slow_link(network, remote, tmp_path):
    """The hosts' monotonic clocks are 1,000 s apart. Both PEs go by the wall clock, which they share."""
    source = """
        import time
        from charmlike import Chare, Group, charm

        class Member(Chare):
            def tell(self):
                for _ in range(5):
                    charm.counter(f"wall {charm.myPe()}", time.time())
                    time.sleep(0.02)

        charm.start(lambda args: (Group(Member).tell(awaitable=True).get(), charm.exit()))
    """
    with network.delayed("h2", 40):
        run_job(source, 2, ["++hosts", "h1,h2", "++record", "profile"], cwd=tmp_path, linger=5, **remote)
    profile = load(tmp_path / "profile")
    first, second = (np.median(np.diff(profile.counters[f"wall {pe}"])) for pe in (0, 1))
    assert abs(first - second) < 0.02
