"""The hosts of a node list: asking them for their cores, and telling the launcher which of them a job has."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from charmlike.jobs import machine
from charmlike.jobs.model import Cores, Settings
from charmlike.launch.cluster import commands, network, nodelist, orders
from charmlike.launch.cluster.nodelist import Node
from charmlike.launch.cluster.placement import Host
from charmlike.launch.outcome import describe_end

_TIME_TO_ANSWER = 20


def listed(hosts: str | None, path: str, group: str | None) -> list[dict[str, Any]]:
    """For `Settings.hosts`. A host that is given no number of cores offers all that it has."""
    nodes = nodelist.read(path, group, cpus=0) if hosts is None else nodelist.expand(hosts, cpus=0)
    return [asdict(replace(node, shell=anchored(node.shell))) for node in nodelist.merged(nodes)]


def anchored(shell: tuple[str, ...]) -> tuple[str, ...]:
    """With its files named in full, as in `ssh -F config`, since the queue runs it from other folders."""
    return tuple(
        os.path.abspath(word) if os.path.isfile(word) and (position or "/" in word) else word
        for position, word in enumerate(shell)
    )


def _nodes(settings: Settings) -> dict[str, Node]:
    shell = tuple(shlex.split(settings.remote_shell or ""))
    return {host["name"]: replace(Node(**host), shell=host["shell"] or shell) for host in settings.hosts}


def survey(settings: Settings, hosts: Sequence[str] | None) -> dict[str, list[list[int]] | str]:
    """Ask hosts, all at once, for their NUMA nodes. Of one that fails, return the cause."""
    nodes = {name: node for name, node in _nodes(settings).items() if hosts is None or name in hosts}
    ask = partial(_ask, folder=settings.folder, versions=orders.versions())
    with ThreadPoolExecutor(64) as threads:
        return dict(zip(nodes, threads.map(ask, nodes.values()), strict=True))


def _ask(node: Node, folder: str, versions: dict[str, str]) -> list[list[int]] | str:
    """It starts as for a job, so that a host on which every job would fail is down instead."""
    if node.setup:  # the folder need not be on every host
        node = replace(node, setup=f"cd {shlex.quote(node.path(folder))} 2>/dev/null || cd\n{node.setup}")
    address = network.resolve(node.name)
    here = address is not None and network.is_own(address) and not node.needs_remote_shell
    command = commands.for_module(Host(node, address, here), machine.__name__, "/", {"versions": versions})
    try:
        answer = subprocess.run(command.words, input=command.feed, capture_output=True, timeout=_TIME_TO_ANSWER)
        found = json.loads(answer.stdout.splitlines()[-1])  # a shell's start-up files may print too
        return [[core for core in cores if core in (node.bind or cores)] for cores in found]
    except subprocess.TimeoutExpired:
        return f"no answer within {_TIME_TO_ANSWER} s"
    except OSError as error:
        return str(error)
    except (IndexError, TypeError, ValueError):
        lines = answer.stderr.decode(errors="replace").strip().splitlines()
        if refusal := next(filter(None, map(orders.refusal_in, lines)), None):
            return refusal[1]
        return lines[-1] if lines else f"{command.title} {describe_end(answer.returncode)}"


def node_list(settings: Settings, cores: Cores) -> Iterator[str]:
    """The lines that give a job one PE on each of these cores."""
    for name, node in _nodes(settings).items():
        if name in cores:
            words = ["host", name, "++cpus", str(len(cores[name])), "++bind", ",".join(map(str, cores[name]))]
            words += ["++login", node.login] if node.login else []
            words += ["++shell", *node.shell] if node.shell else []
            words += [word for paths in reversed(node.pathfix) for word in ("++pathfix", *paths)]
            yield shlex.join(words) + (f" ++setup {node.setup}\n" if node.setup else "\n")
