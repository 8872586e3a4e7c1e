import json
import os
import subprocess

import pytest
from jobs import wait_until


@pytest.fixture
def cluster(queue, slurm, monkeypatch):
    """Two nodes of four cores."""
    for name, value in slurm.items():
        monkeypatch.setenv(name, value)
    yield
    queue("cancel", "--to", "slurm", "--all")


def test_submit_list_and_cancel(queue, cluster, monkeypatch):
    monkeypatch.setenv("SBATCH_ARRAY_INX", "1-3")
    wide = queue.submit("--to", "slurm", "+p5", "++timelimit", 600, "gated.py", "wide")
    queue.started("wide")
    behind = queue.submit("+p8", "--to=slurm", "gated.py", "behind")
    known = subprocess.run(["squeue", "-h", "-j", wide[1:], "-o", "%T %C %l"], capture_output=True, text=True)
    assert known.stdout == "RUNNING 5 11:00\n"
    wait_until(lambda: queue.listing("--to", "slurm")[wide]["utilization"], 60)
    jobs = queue.listing("--to", "slurm")
    assert (jobs[wide]["state"], jobs[wide]["hosts"], jobs[behind]["state"]) == ("running", "n[1-2]", "waiting")
    assert jobs[wide]["started"] == pytest.approx(jobs[wide]["submitted"], abs=60)
    assert [line.split()[0] for line in queue("queue", "--to", "slurm").lines] == ["JOB", wide, behind]
    assert queue.listing()["jobs"] == []
    queue("cancel", "--to", "slurm", behind[1:], wide)
    ends = json.loads(queue("wait", "--json", wide, behind, status=143).stdout)
    assert [job["state"] for job in ends] == ["cancelled"] * 2 and queue.starts() == ["wide"]


def test_a_job_leaves_its_output_status_and_recording_though_slurm_forgets_it(queue, cluster):
    queue.release()
    name = "it's$HOME"
    job = queue.submit("--to", "slurm", "+p2", "gated.py", name, 3)
    wait_until((queue.state / f"jobs/{job}.end").exists, 60)
    (forgetful := queue.folder / "squeue").write_text("#!/bin/sh\n")
    forgetful.chmod(0o755)
    queue("wait", job, status=3, env={"PATH": f"{queue.folder}:{os.environ['PATH']}"})
    assert queue("logs", job).lines[-1] == "unwound" and queue.starts() == [name]
    assert json.loads(queue("report", job, "--json").stdout)["pes"] == 2


def test_the_time_limit_is_kept_to_the_second(queue, cluster):
    job = queue.submit("--to", "slurm", "++timelimit", 1, "gated.py", "a")
    assert "timeout" in queue("wait", job, status=124).stderr


def test_a_job_that_can_never_fit_is_refused(queue, cluster):
    assert "Slurm refuses" in queue("submit", "--to", "slurm", "+p9", "gated.py", "a", status=2).stderr
    assert queue.listing("--to", "slurm")["jobs"] == []


def test_without_slurm(queue):
    assert "no sbatch on the PATH" in queue("submit", "--to", "slurm", "gated.py", env={"PATH": "/x"}, status=2).stderr
