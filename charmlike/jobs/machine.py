"""Finding this host's cores and NUMA nodes. Run as a module, it prints them."""

import json
import os
from glob import glob

from charmlike.launch import linux

LOCAL = "localhost"


def unbind() -> None:
    """The kernel leaves out the cores that this user may not have."""
    os.sched_setaffinity(0, range(max(os.sysconf("SC_NPROCESSORS_CONF"), max(os.sched_getaffinity(0)) + 1)))


def local_nodes(system: str = "/sys") -> list[list[int]]:
    """The whole machine's, even if the caller, which may be a job, is bound to a part of it."""
    bound = os.sched_getaffinity(0)
    unbind()
    cores = sorted(os.sched_getaffinity(0))[: linux.usable_cores()]
    os.sched_setaffinity(0, bound)
    nodes: dict[str, list[int]] = {}
    for core in cores:
        nodes.setdefault("".join(glob("node*", root_dir=f"{system}/devices/system/cpu/cpu{core}")), []).append(core)
    return list(nodes.values())


if __name__ == "__main__":
    print(f"\n{json.dumps(local_nodes())}")
