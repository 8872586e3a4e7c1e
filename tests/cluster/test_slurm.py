import os
import signal

from cluster.programs import CENSUS, CHATTER, pid_of
from jobs import run_job, start_job, wait_until
from members import joined

WHERE = joined("""
    print(pe, member.layout.pes, os.environ["SLURMD_NODENAME"], member.transport, "SLURM_STEP_ID" in os.environ)
    member.exchange(None)
    finish(3)
""")
PMI = {"mpich": "pmi2", "openmpi": "pmix"}


def allocated(words):
    return ["salloc", "--quiet", "--nodes=2", "--ntasks=3", *(word for word in words if word != "+p0")]


def test_the_allocation_gives_the_hosts_and_the_size(slurm):
    result = run_job(WHERE, 0, status=3, linger=10, env=slurm, through=allocated)
    assert sorted(result.lines) == ["0 3 n1 zmq True", "1 3 n1 zmq True", "2 3 n2 zmq True"]


def test_a_batch_script(slurm, tmp_path):
    script = '#!/bin/sh\n#SBATCH --nodes=2 --ntasks-per-node=2 --output=out\n"$1" -m charmlike run "$2"; "$1" "$2"'
    submit = ["sbatch", "--quiet", "job.sh"]
    with start_job(CENSUS, None, cwd=tmp_path, files={"job.sh": script}, env=slurm, through=submit.__add__) as job:
        assert job.process.wait() == 0
        out = tmp_path / "out"
        wait_until(lambda: out.exists() and out.read_text().count("\n") >= 2, 60)
    launched, plain = map(str.split, out.read_text().splitlines())
    assert (launched[0], len(launched), plain[0], len(plain)) == ("2", 5, "1", 2)


def test_a_dead_pe_is_named(slurm):
    with start_job(CHATTER, 0, env=slurm, through=allocated) as job:
        job.wait_for("running")
        os.kill(pid_of(job, 2), signal.SIGKILL)
        result = job.finish(linger=10)
    assert result.status == 137
    assert "on host n2) was killed by SIGKILL" in result.stderr


def test_a_node_that_cannot_start_is_named(slurm, tmp_path):
    files = {".charmrunrc": 'if [ "$SLURMD_NODENAME" = n2 ]; then echo no licence; exit 9; fi'}
    env = slurm | {"HOME": str(tmp_path)}
    result = run_job(CENSUS, 0, status=1, linger=10, cwd=tmp_path, files=files, env=env, through=allocated)
    assert result.stderr.count("charmlike: cannot start on host n2") == 1
    assert "exit code 9" in result.stderr


def test_srun_starts_one_job(slurm, mpi):
    srun = ["srun", "--quiet", "--nodes=2", "--ntasks=3", f"--mpi={PMI[mpi.name]}"]
    result = run_job(CENSUS, None, env=slurm | mpi.env, through=srun.__add__)
    assert len(result.stdout.split()) == 1 + 3


def test_the_launcher_starts_ranks_through_srun(slurm, mpi):
    env = slurm | mpi.env | {"SLURM_MPI_TYPE": PMI[mpi.name]}
    result = run_job(WHERE, 0, ["++transport", "mpi"], status=3, linger=10, env=env, through=allocated)
    assert sorted(result.lines) == ["0 3 n1 mpi True", "1 3 n1 mpi True", "2 3 n2 mpi True"]


def test_srun_with_the_wrong_mpi_option_says_so(slurm, mpis):
    srun = ["srun", "--quiet", "--ntasks=2", "--mpi=none"]
    result = run_job(CENSUS, None, status=1, env=slurm | mpis("mpich").env, through=srun.__add__)
    assert result.stdout == ""
    assert result.stderr.count("srun's --mpi option") == 1
