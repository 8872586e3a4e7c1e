"""Finding this host's cores and NUMA nodes. The queue runs this module on each host of a node list."""

import json
import os
import sys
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


def main(name: str, descriptor: int) -> int:
    from charmlike.launch.cluster import orders
    from charmlike.launch.options import UsageError

    try:
        orders.receive(descriptor)
    except UsageError as error:
        return orders.refuse(name, str(error))
    print(f"\n{json.dumps(local_nodes())}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
