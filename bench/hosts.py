"""The transports beside their peers, all on one link between two network namespaces. It needs root.

Charm4py's `charmrun` is looked for on PATH. The status is 1 if a target is missed.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import zmq
from peers import PATIENCE, PROGRAMS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from cluster.fixtures import installed_mpi
from cluster.namespaces import ADDRESSES, Network

CASES = ("latency", "stream", "arrays")
OURS, TWINS = str(PROGRAMS / "across.py"), str(PROGRAMS / "across_twins.py")
# The least that a peer's time may be, as a multiple of ours. None only reports it.
TARGETS = {
    "mpi": {
        "latency": {"mpi4py": 1 / 1.3, "charm4py": 1},
        "stream": {"mpi4py": 2, "charm4py": 5},
        "arrays": {"mpi4py": 0.9},
    },
    "zmq": {"latency": {"pyzmq": 1 / 1.3, "charm4py": None}, "stream": {"charm4py": 5}, "arrays": {"pyzmq": None}},
}

Figures = dict[str, float]


class Bench:
    def __init__(self, network: Network, folder: Path, mpi: str) -> None:
        self.network = network
        self.folder = folder
        (folder / mpi).mkdir()
        self.mpi = mpi
        self.env = os.environ | installed_mpi(mpi, folder / mpi).across(network) | {"PYTHONDONTWRITEBYTECODE": "1"}
        self.env["SECRET_KEY"] = zmq.curve_keypair()[1].decode()

    def start(self, host: str, command: list[str]) -> "subprocess.Popen[str]":
        words = self.network.on(host, ["timeout", str(PATIENCE), *command])
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(words, env=self.env, text=True, **pipes)

    def run(self, host: str, command: list[str]) -> Figures:
        output = self.start(host, command).communicate()[0]
        figures = {name: float(value) for name, value in re.findall(r"^RESULT (\S+) (\S+)$", output, re.MULTILINE)}
        if not figures:
            sys.exit(f"{output}{command} failed")
        return figures

    def measure(self, runtime: str, cases: list[str]) -> Figures:
        if runtime in TARGETS:
            launcher = [sys.executable, "-m", "charmlike", "run", "+p2", "++hosts", "h1,h2", "++transport", runtime]
            return self.run("login", [*launcher, OURS, *cases])
        if runtime == "mpi4py":
            forwarded = ["-x", "PYTHONDONTWRITEBYTECODE"] if self.mpi == "openmpi" else []
            launcher = ["mpiexec", "-n", "2", "-host", "h1,h2", "--bind-to", "none", *forwarded]
            return self.run("login", [*launcher, sys.executable, TWINS, "mpi", *cases])
        if runtime == "pyzmq":
            endpoint = f"tcp://{ADDRESSES['h2']}:5555"
            with self.start("h2", [sys.executable, TWINS, "zmq", "1", endpoint, *cases]):
                return self.run("h1", [sys.executable, TWINS, "zmq", "0", endpoint, *cases])
        if (charmrun := shutil.which("charmrun")) is None:
            return {}
        (self.folder / "nodelist").write_text("group main ++setup export RUNTIME=charm4py\nhost h1\nhost h2\n")
        launcher = [charmrun, "+p2", "++nodelist", str(self.folder / "nodelist")]
        return self.run("login", [*launcher, OURS, *cases])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--mpi", choices=("openmpi", "mpich"), default="openmpi")
    parser.add_argument("--only", choices=list(TARGETS), help="one transport")
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE")
    options = parser.parse_args()
    comparisons = [
        (transport, case, peers)
        for transport, cases in TARGETS.items()
        for case, peers in cases.items()
        if case in options.cases and options.only in (None, transport)
    ]
    work: dict[str, dict[str, None]] = {}
    for transport, case, peers in comparisons:
        for runtime in (transport, *peers):
            work.setdefault(runtime, {})[case] = None
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder)) as network:
        bench = Bench(network, Path(folder), options.mpi)
        rounds = [
            {runtime: bench.measure(runtime, list(work[runtime])) for runtime in work} for _ in range(options.rounds)
        ]

    short = []
    for transport, case, peers in comparisons:
        line = f"{transport} {case:8} {statistics.median(each[transport][case] for each in rounds):10,.2f} us"
        for peer, target in peers.items():
            if case not in rounds[0][peer]:
                line += f"   {peer} gave no result"
                continue
            ratio = statistics.median(each[peer][case] / each[transport][case] for each in rounds)
            line += f"   {ratio:6.2f}x {peer}" + (f" (target {target:.2g}x)" if target else "")
            if target and ratio < target:
                short.append(f"{transport} {case} beside {peer}")
        print(line)
    print(f"short: {', '.join(short)}" if short else "no target missed")
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
