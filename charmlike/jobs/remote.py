"""The hosts of a node list: asking them for their cores, and telling the launcher which of them a job has."""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

from charmlike.jobs.model import Cores, Settings
from charmlike.launch.cluster import network, nodelist
from charmlike.launch.cluster.commands import SSH
from charmlike.launch.cluster.nodelist import Node

_TIME_TO_ANSWER = 20


def listed(hosts: str | None, path: str) -> list[dict[str, Any]]:
    """For `Settings.hosts`. A host that is given no number of cores offers all that it has."""
    nodes = nodelist.read(path, cpus=0) if hosts is None else nodelist.expand(hosts, cpus=0)
    return [asdict(node) for node in nodelist.merged(nodes)]


def _nodes(settings: Settings) -> dict[str, Node]:
    shell = tuple(shlex.split(settings.remote_shell or ""))
    return {host["name"]: replace(Node(**host), shell=host["shell"] or shell) for host in settings.hosts}


def survey(settings: Settings, hosts: Sequence[str] | None) -> dict[str, list[list[int]] | str]:
    """Ask hosts, all at once, for their NUMA nodes. Of one that fails, return the cause."""
    nodes = {name: node for name, node in _nodes(settings).items() if hosts is None or name in hosts}
    with ThreadPoolExecutor(64) as threads:
        return dict(zip(nodes, threads.map(_ask, nodes.values()), strict=True))


def _ask(node: Node) -> list[list[int]] | str:
    script = f"{node.setup or ''}\nexec {shlex.quote(node.path(sys.executable))} -P -m charmlike.jobs.machine"
    address = network.resolve(node.name)
    if address and network.is_own(address) and not (node.shell or node.login):
        command = ["sh", "-c", script]
    else:
        command = [*(node.shell or SSH), f"{node.login}@{node.name}" if node.login else node.name, script]
    try:
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_TIME_TO_ANSWER
        )
        found = json.loads(answer.stdout.splitlines()[-1])  # a shell's start-up files may print too
        return [[core for core in cores if core in (node.bind or cores)] for cores in found]
    except subprocess.TimeoutExpired:
        return f"no answer within {_TIME_TO_ANSWER} s"
    except OSError as error:
        return str(error)
    except (IndexError, TypeError, ValueError):
        return answer.stderr.strip().rpartition("\n")[2] or f"{command[0]} ended with status {answer.returncode}"


def node_list(settings: Settings, cores: Cores) -> Iterator[str]:
    """The lines that give a job one PE on each of these cores."""
    for name, node in _nodes(settings).items():
        if name in cores:
            words = ["host", name, "++cpus", str(len(cores[name])), "++bind", ",".join(map(str, cores[name]))]
            words += ["++login", node.login] if node.login else []
            words += ["++shell", *node.shell] if node.shell else []
            words += [word for paths in reversed(node.pathfix) for word in ("++pathfix", *paths)]
            yield shlex.join(words) + (f" ++setup {node.setup}\n" if node.setup else "\n")
