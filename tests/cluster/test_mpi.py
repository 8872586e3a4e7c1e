"""PEs that mpiexec starts, with each MPI."""

import os
import re
import signal
import sys
from contextlib import suppress
from functools import partial

import pytest
from cluster.programs import CENSUS, CHATTER, SOLVER, pid_of, solvers_answer
from jobs import CHARMLIKE, TELLS_OF_REAPED, run_job, start_job, wait_until
from members import joined

import charmlike
from charmlike.viz import client

HOSTS = ["++hosts", "127.0.0.[2-3]", "++transport", "mpi"]
WAIT = "while not os.path.exists('stop'): time.sleep(0.01)"
OTHER_MPI = {
    "MPI4PY_LIBMPI": "libmpi.so.40",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
}
RANK = "import os; rank = int(os.environ.get('PMI_RANK') or os.environ['PMIX_RANK'])"


def on_one_host(words):
    return ["mpiexec", "-n", 2, *words]


def on_two_hosts(words):
    first, second = (["-n", 1, "env", f"CHARMLIKE_ADDRESS=127.0.0.{host}", *words] for host in (2, 3))
    return ["mpiexec", *first, ":", *second]


def test_mpiexec_starts_one_job(mpi):
    source = "import subprocess, sys\n" + joined("""
        assert member.exchange(pe) == [0, 1]
        inner = "from charmlike import charm; charm.start(lambda args: print(charm.numPes()))"
        print(pe, member.transport, subprocess.check_output([sys.executable, "-c", inner]))
        member.exchange(None)
        finish(3)
    """)
    result = run_job(source, None, status=3, env=mpi.env, through=on_one_host)
    assert sorted(result.lines) == [r"0 shm b'1\n'", r"1 shm b'1\n'"]


def test_a_job_on_two_hosts_can_be_watched(mpi):
    with start_job(CHATTER, None, [WAIT], env=mpi.env, through=on_two_hosts) as job:
        job.wait_for("acting")
        ours = {str(process.pid) for process in job.processes()}
        [found] = wait_until(lambda: ours & set(client.job_ids()))
        wait_until(lambda: "in act" in client.stack(found, 1))
        (job.folder / "stop").touch()
        assert job.finish(linger=5)[::2] == (0, "")


@pytest.mark.parametrize("through", [on_one_host, on_two_hosts])
def test_an_error_on_one_rank_ends_all(mpi, through):
    result = run_job(CHATTER, None, ["1 / 0"], status=1, env=mpi.env, through=through)
    assert result.stderr.count("ZeroDivisionError") == 1


@pytest.mark.parametrize("imports", ["import charmlike", "import charmlike, mpi4py.MPI"])
@pytest.mark.parametrize("failing", [(0, 1), (1,)], ids=["all", "last"])
def test_an_error_before_the_start_ends_all_and_shows_once(mpi, imports, failing):
    source = f"{imports}\n{RANK}\nif rank in {failing}: 1 / 0\ncharmlike.charm.start(print)"
    result = run_job(source, None, status=1, env=mpi.env, through=on_one_host)
    assert result.stderr.count("ZeroDivisionError") == 1
    assert "without calling" not in result.stderr


def test_an_error_before_the_start_shows_once_for_all_hosts(mpi, network):
    start = ["mpiexec", "-host", "h1:2,h2:1", "-n", 3, sys.executable]
    source = "import charmlike\ncharmlike.launch.mpi.early._TIME_TO_SPEAK = 30\n1 / 0"  # however slowly MPI starts
    options = {"env": mpi.across(network), "through": lambda words: network.on("h3", [*start, *words[1:]])}
    assert run_job(source, None, status=1, **options).stderr.count("ZeroDivisionError") == 1


@pytest.mark.parametrize(("pause", "limit"), [(3, 60), (0, 2)], ids=["avoided", "cut-short"])
def test_a_rank_that_lingers_in_mpi_does_not_keep_a_failed_start_from_ending(mpis, network, pause, limit):
    source = f"""
        import atexit, time, charmlike
        from charmlike.launch.mpi import world
        world._TIME_TO_SETTLE, world.TIME_TO_FINALIZE = {pause}, {limit}

        @atexit.register
        def linger():
            everyone, end = world.in_use(), time.monotonic() + 0.5
            while everyone.rank == 2 and time.monotonic() < end:
                everyone.Iprobe()

        1 / 0
    """
    start = ["mpiexec", "-host", "h1:2,h2:1", "-n", 3, sys.executable]
    options = {"env": mpis("mpich").across(network), "through": lambda words: network.on("h3", [*start, *words[1:]])}
    result = run_job(source, None, status=None, **options)
    assert result.status and "ZeroDivisionError" in result.stderr


def test_an_error_before_the_start_shows_while_another_rank_is_busy(mpi):
    source = f"import charmlike, time\n{RANK}\nif rank: 1 / 0\n{WAIT}\n1 / 0"
    with start_job(source, None, env=mpi.env, through=on_one_host) as job:
        wait_until(lambda: "ZeroDivisionError" in job.stderr)
        (job.folder / "stop").touch()
        result = job.finish(linger=5)
    assert (result.status, result.stderr.count("ZeroDivisionError")) == (1, 1)


def test_a_rank_that_never_starts_is_named(mpi):
    source = f"import charmlike\n{RANK}\nif rank: charmlike.charm.start(print)"
    result = run_job(source, None, status=1, env=mpi.env, through=on_one_host)
    assert result.stderr.count("PE 0 ended without calling charm.start") == 1


def test_ranks_that_use_mpi_themselves_say_what_they_wait_for(mpis):
    source = f"""
        import os, time, charmlike
        from mpi4py import MPI
        from charmlike.launch.mpi import ranks

        ranks._TIME_TO_ARRIVE = 0.1
        if MPI.COMM_WORLD.rank == 0:
            {WAIT}
        charmlike.charm.start(lambda args: charmlike.charm.exit())
    """
    with start_job(source, None, env=mpis("mpich").env, through=on_one_host) as job:
        wait_until(lambda: "PE 1 is waiting for other ranks to call charm.start" in job.stderr)
        (job.folder / "stop").touch()
        assert job.finish(linger=5).status == 0


def test_a_killed_rank_ends_all(mpi):
    with start_job(CHATTER, None, env=mpi.env, through=on_two_hosts) as job:
        job.wait_for("running")
        os.kill(pid_of(job, 1), signal.SIGKILL)
        assert job.finish(linger=10).status != 0


def test_the_signal_that_killed_a_rank_is_named(mpi):
    with start_job(CHATTER, 2, ["++transport", "mpi"], env=mpi.env) as job:
        job.wait_for("running")
        os.kill(pid_of(job, 1), signal.SIGALRM)
        result = job.finish(linger=10)
    ends = {(128 + signal.SIGALRM, "was killed by SIGALRM")}
    if not TELLS_OF_REAPED:
        ends.add((1, "died"))
    [how] = re.findall(r"charmlike: PE 1 \(.*?\) (died|was killed by \w+)", result.stderr)
    assert (result.status, how) in ends


def test_the_dead_of_each_host_are_named_as_either_may_have_been_first(mpis):
    with start_job(CHATTER, 2, HOSTS, env=mpis("mpich").env) as job:
        job.wait_for("running")
        job.process.send_signal(signal.SIGSTOP)  # so that neither host hears of the other's loss first
        for pe in (1, 0):
            with suppress(ProcessLookupError):  # mpiexec was quicker
                os.kill(pid_of(job, pe), signal.SIGKILL)
        job.process.send_signal(signal.SIGCONT)
        report = job.finish(linger=10).stderr
    assert sorted(re.findall(r"charmlike: PE (\d) \(.*?\) (?:died|was killed by SIGKILL)", report)) == ["0", "1"], (
        report
    )
    assert report.count("the cause may also be") == 1


def test_copies_that_cannot_join_say_why(mpis):
    result = run_job(CENSUS, None, status=1, env=mpis("mpich").env | OTHER_MPI, through=on_one_host)
    assert result.stdout == ""
    assert result.stderr.count("2 copies of this program were started, but they cannot join") == 1
    assert "Open MPI" in result.stderr


def test_an_error_before_the_start_shows_though_the_copies_cannot_join(mpis):
    source = f"import charmlike\n{RANK}\n1 / (1 - rank)"
    result = run_job(source, None, status=1, env=mpis("mpich").env | OTHER_MPI, through=on_one_host)
    assert result.stderr.count("ZeroDivisionError") == 1


def test_a_program_that_imports_mpi4py_gets_the_mpi_that_started_it(mpis):
    source = "import charmlike\nfrom mpi4py import MPI\nprint(MPI.get_vendor()[0], MPI.COMM_WORLD.size)"
    both = mpis("openmpi").env | {"LD_LIBRARY_PATH": mpis("mpich").env["LD_LIBRARY_PATH"]}
    assert run_job(source, None, env=both, through=on_one_host).lines == ["Open MPI 2"] * 2


def test_copies_without_mpi4py_say_why_unless_they_are_meant_to_be_alone(mpis):
    options = {"files": {"mpi4py.py": "raise ImportError('No module named mpi4py')"}, "through": on_one_host}
    env = mpis("mpich").env
    assert "pip install mpi4py" in run_job(CENSUS, None, status=1, env=env, **options).stderr
    assert len(run_job(CENSUS, None, env=env | {"CHARMLIKE_ALONE": "1"}, **options).lines) == 2


def test_copies_of_the_launcher_are_refused(mpis):
    result = run_job(CENSUS, 2, status=2, env=mpis("mpich").env, through=on_one_host)
    assert "2 separate jobs" in result.stderr


def test_the_launcher_starts_mpiexec_and_retries(mpi):
    with start_job(SOLVER, 2, [*HOSTS, "++retries", 1], files={"hold": ""}, env=mpi.env) as job:
        job.wait_for("step 20")
        os.kill(int(job.stdout.split()[1]), signal.SIGKILL)
        wait_until(lambda: "retry" in job.stderr, what=job.stderr)
        (job.folder / "hold").unlink()
        result = job.finish(linger=5)
    assert (result.status, result.lines[-1]) == (0, solvers_answer())


def test_a_call(mpi, monkeypatch):
    for name, value in mpi.env.items():
        monkeypatch.setenv(name, value)

    def main():
        from mpi4py import MPI

        return MPI.get_vendor()[0], MPI.COMM_WORLD.size, charmlike.charm.numHosts()

    vendor = {"mpich": "MPICH", "openmpi": "Open MPI"}[mpi.name]
    assert charmlike.run(main, pes=3, hosts="127.0.0.[2-3]", transport="mpi") == (vendor, 3, 2)


@pytest.mark.parametrize("starter", ["mpiexec", "launcher"])
def test_across_namespaces(mpi, network, starter):
    start = {
        "mpiexec": ["mpiexec", "-host", "h1:2,h2:1", "-n", 3, sys.executable],
        "launcher": [*CHARMLIKE, "run", "+p3", "++hosts", "h1,h2", "++transport", "mpi"],
    }[starter]
    through = partial(network.on, "h3")
    result = run_job(CENSUS, None, env=mpi.across(network), through=lambda words: through([*start, *words[1:]]))
    assert result.lines == ["2 h1 h1 h2"]
