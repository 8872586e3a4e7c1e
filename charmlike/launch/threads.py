"""How many threads each PE's numerical libraries start. They read this when they are first loaded."""

import os

_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")


def share_cores(cores_per_pe: int) -> None:
    # The other libraries follow OMP_NUM_THREADS unless told otherwise, so a user who set it means them too.
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    threads = chosen if chosen.isdigit() else str(max(1, cores_per_pe))
    for library in _LIBRARIES:
        os.environ.setdefault(f"{library}_NUM_THREADS", threads)
