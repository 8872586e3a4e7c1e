import signal

import pytest

pytest.register_assert_rewrite("jobs")

from cluster.fixtures import mpi, mpis, network, slurm  # noqa: E402, F401

# A shell's background job ignores Ctrl-C, and the jobs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
