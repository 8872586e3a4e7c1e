import pytest

pytest.register_assert_rewrite("jobs")

from cluster.fixtures import mpi, mpis, network, slurm  # noqa: E402, F401
