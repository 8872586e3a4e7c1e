import pytest
from jobs import run_job

TWO_HOSTS = ["++hosts", "127.0.0.[2-3]"]


@pytest.fixture(scope="session", params=["shm", "zmq", "mpich", "openmpi"])
def run(request):
    """`run_job` on each transport. With 3 PEs on two hosts, a window spans shared memory and the network."""
    flags, env = [] if request.param == "shm" else TWO_HOSTS, None
    if request.param not in ("shm", "zmq"):
        flags, env = [*flags, "++transport", "mpi"], request.getfixturevalue("mpis")(request.param).env

    def run(source, pes=3, args=(), **options):
        return run_job(source, pes, [*flags, *args], env=env, linger=5, timeout=100, **options)

    return run
