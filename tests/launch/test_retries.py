import os
import random
import re
import signal
import time

import psutil
import pytest
from cluster.programs import CHATTER, SOLVER, pid_of, solvers_answer
from jobs import run_job, start_job
from members import joined

import charmlike
from charmlike.viz import load

DIES_ONCE = """
    if pe == 0:
        print(sys.stdin.read(), sys.argv[1:])
        if not os.path.exists("died"):
            touch("died")
            os.kill(os.getpid(), signal.SIGKILL)
    member.exchange(None)
    finish()
"""


@pytest.mark.parametrize("hosts", [[], ["++hosts", "127.0.0.[2-3]"]], ids=["one-host", "two-hosts"])
def test_killing_pes_at_random_does_not_change_the_answer(hosts):
    print("seed", seed := random.randrange(1 << 30))
    chance = random.Random(seed)
    with start_job(SOLVER, 3, ["++retries", 4, *hosts], files={"hold": ""}) as job:
        for tried in range(1, 5):
            job.wait_for("process", 3 * tried)
            if tried == 3:
                job.wait_for("step 10")
            time.sleep(chance.uniform(0.05, 0.25))
            os.kill(int(chance.choice(re.findall(r"process (\d+)", job.stdout)[-3:])), signal.SIGKILL)
        job.wait_for("process", 15)
        (job.folder / "hold").unlink()
        result = job.finish()
    assert (result.status, result.lines[-1]) == (0, solvers_answer())
    assert result.stderr.count("was killed by SIGKILL") == 4
    assert re.search(r"retry 4 of 4, from the checkpoint in /.*/saved\n", result.stderr)


def test_with_no_checkpoint_the_job_begins_again_with_the_same_input():
    result = run_job(joined(DIES_ONCE), args=["++retries", 1], stdin="text")
    assert result.lines == ["text []"] * 2
    assert result.stderr.splitlines()[1] == "charmlike: retry 1 of 1, from the beginning, as there is no checkpoint yet"


def test_retries_run_out():
    result = run_job(joined("os.kill(os.getpid(), signal.SIGKILL)"), 1, ["++retries", 1], status=137)
    assert result.stderr.count("SIGKILL") == 2


@pytest.mark.parametrize(("deed", "status"), [("1 / 0", 1), ("charm.exit(3)", 3), ("charm.Future().get()", 1)])
def test_only_a_death_is_retried(deed, status):
    source = f"from charmlike import charm; charm.start(lambda args: (print('began'), {deed}))"
    assert run_job(source, args=["++retries", 2], status=status).lines == ["began"]


def test_each_try_is_recorded_and_viewed(tmp_path):
    options = ["++retries", 1, "++record", "profile", "++view"]
    result = run_job(joined(DIES_ONCE), args=options, cwd=tmp_path)
    assert "the recording so far is in profile.1" in result.stderr
    assert [load(tmp_path / name).pes for name in ("profile.1", "profile")] == [2, 2]
    assert result.stdout.count("http://") == 2


def test_on_one_host_no_network_port_is_opened():
    with start_job(CHATTER, args=["++retries", 1, "++record", "profile"]) as job:
        pid_of(job, 1)
        assert not [found for process in job.processes() for found in psutil.Process(process.pid).net_connections()]


def test_a_call_is_retried(tmp_path, capsys):
    def main():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return "survived"

    assert charmlike.run(main, pes=2, retries=1, balancer="GreedyLB") == "survived"
    assert "SIGKILL" in capsys.readouterr().err
