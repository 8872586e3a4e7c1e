"""A job's share of its host: cores, threads and open files."""

import os
import resource
from collections.abc import Sequence

from charmlike.launch.options import UsageError

_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")
_FILES_PER_PE = 4  # two pipes, a socket and a profile page
_FILES_BESIDES = 32


def share_cores(cores_per_pe: int) -> None:
    """Say how many threads numerical libraries start. They read this when they are first loaded."""
    # The other libraries follow OMP_NUM_THREADS unless told otherwise, so a user who set it means them too.
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    threads = chosen if chosen.isdigit() else str(max(1, cores_per_pe))
    for library in _LIBRARIES:
        os.environ.setdefault(f"{library}_NUM_THREADS", threads)


def bind(cores: Sequence[int]) -> None:
    """Keep this process, and those that it starts, on these cores if there are any."""
    if not cores:
        return
    try:
        os.sched_setaffinity(0, cores)
        missing = set(cores) - os.sched_getaffinity(0)  # the kernel drops unusable ones in silence
    except OSError:
        missing = set(cores)
    if missing:
        raise UsageError(f"cannot bind to core {min(missing)}, which does not exist or is not this job's to use")


def raise_file_limit(pes: int) -> tuple[int, int]:
    """Return the limits as they were, for the PEs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = _FILES_PER_PE * pes + _FILES_BESIDES
    if hard < needed:
        raise UsageError(f"{pes} PEs need {needed} open files, but the limit is {hard}; raise it with `ulimit -n`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft, hard
