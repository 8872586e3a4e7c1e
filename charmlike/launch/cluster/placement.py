"""Which hosts a job runs on, how they are reached, and which PEs each one gets."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from charmlike.launch.cluster import network, nodelist
from charmlike.launch.cluster.nodelist import Node
from charmlike.launch.options import UsageError
from charmlike.launch.plan import MOST_PES, Plan


@dataclass(frozen=True)
class Host:
    node: Node
    address: str | None  # None if only the remote shell knows the name, as with an alias of ssh's
    here: bool  # whether it is this machine, and needs no remote shell


@dataclass(frozen=True)
class Cluster:
    hosts: tuple[Host, ...]
    slurm: bool = False

    def spread(self, pes: int) -> list[tuple[Host, range]]:
        """Deal the PEs out to the hosts in turn, and number each host's consecutively."""
        rounds, rest = divmod(pes, sum(host.node.cpus for host in self.hosts))
        shares = []
        first = 0
        for host in self.hosts:
            extra = min(rest, host.node.cpus)
            rest -= extra
            if count := rounds * host.node.cpus + extra:
                shares.append((host, range(first, first + count)))
                first += count
        return shares

    def without(self, names: set[str]) -> "Cluster":
        return replace(self, hosts=tuple(host for host in self.hosts if host.node.name not in names))


def choose(plan: Plan) -> Cluster:
    """In a Slurm allocation this also settles the number of PEs, unless that was given."""
    allocation = _allocation() if plan.slurm else []
    if plan.hosts:
        nodes = nodelist.expand(plan.hosts)
    elif plan.nodelist:
        nodes = nodelist.read(plan.nodelist, plan.nodegroup)
    else:
        nodes = allocation or [Node("127.0.0.1")]
    nodes = [
        replace(node, shell=node.shell or plan.remote_shell, bind=node.bind or plan.bind)
        for node in nodelist.merged(nodes)
    ]
    # What ssh starts would escape Slurm's accounting and clean-up.
    allocated = {node.name for node in allocation}
    slurm = all(node.name in allocated and not node.needs_remote_shell for node in nodes)
    if slurm and not plan.pes_given:
        named = plan.hosts or plan.nodelist
        plan.pes = int((not named and os.environ.get("SLURM_NTASKS")) or sum(node.cpus for node in nodes))
        if plan.pes > MOST_PES:
            raise UsageError(f"the allocation has {plan.pes} tasks, but a job has at most {MOST_PES} PEs; give +p")
    if slurm and plan.transport != "mpi" and [node.name for node in nodes] == [os.environ.get("SLURMD_NODENAME")]:
        return Cluster((Host(nodes[0], "127.0.0.1", here=True),))
    names = [node.name for node in nodes]
    with ThreadPoolExecutor(32) as threads:
        addresses = list(threads.map(network.resolve, _slurm_addresses(names) if slurm else names))
    own = [address is not None and network.is_own(address) for address in addresses]
    if not all(own):  # the others could not reach this machine on loopback
        other = next((address for address, ours in zip(addresses, own, strict=True) if address and not ours), None)
        outward = network.source_toward(other) if other else network.own_address()
        addresses = [outward if address and network.is_loopback(address) else address for address in addresses]
    hosts = (
        Host(node, address, here=ours and not (slurm or node.needs_remote_shell))
        for node, address, ours in zip(nodes, addresses, own, strict=True)
    )
    return Cluster(tuple(hosts), slurm)


def _allocation() -> list[Node]:
    nodes = nodelist.expand(os.environ["SLURM_JOB_NODELIST"])
    runs = os.environ.get("SLURM_TASKS_PER_NODE") or os.environ.get("SLURM_JOB_CPUS_PER_NODE", "")
    counts = [int(count) for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", runs) for _ in range(int(times or 1))]
    if len(counts) != len(nodes):  # inside a step, which describes only its own nodes
        return nodes
    return [replace(node, cpus=count) for node, count in zip(nodes, counts, strict=True)]


def _slurm_addresses(names: list[str]) -> list[str]:
    """A node's name in Slurm need not be one that resolves."""
    command = ["sinfo", "--all", "--noheader", "--Node", "--format=%N %o", f"--nodes={','.join(names)}"]
    try:
        listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
    except OSError as error:
        raise UsageError(f"this is a Slurm allocation, but sinfo cannot run: {error.strerror}; try ++local") from None
    known = dict(re.findall(r"^(\S+) (\S+)$", listed, re.MULTILINE))
    return [known.get(name, name) for name in names]
