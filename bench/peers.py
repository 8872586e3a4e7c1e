"""Running one benchmark program on charmlike and on its peers, in turn, and printing the ratios.

A program prints `RESULT <case> <microseconds>`. Charm4py's `charmrun` and mpi4py's `mpiexec` are looked for on PATH.
The peer named "floor" is programs/floors.py.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PROGRAMS = Path(__file__).parent / "programs"
PATIENCE = 40


class Case(NamedTuple):
    name: str
    program: str
    targets: dict[str, float | None]  # by peer, how many times faster we must be; None only reports the ratio
    pes: int = 2
    flags: Sequence[str] = ()


def command(runtime: str, case: Case) -> list[str] | None:
    script = str(PROGRAMS / f"{case.program}.py")
    if runtime == "charmlike":
        return [sys.executable, "-m", "charmlike", "run", f"+p{case.pes}", script, case.name, *case.flags]
    if runtime == "charmlike.run":
        return [sys.executable, script, case.name]
    if runtime == "floor":
        return [sys.executable, str(PROGRAMS / "floors.py"), case.name]
    launcher = shutil.which("charmrun" if runtime == "charm4py" else "mpiexec")
    if launcher is None:
        return None
    if runtime == "charm4py":
        return [launcher, f"+p{case.pes}", script, case.name, *case.flags]
    python = str(Path(launcher).with_name("python"))
    return [launcher, "-n", str(case.pes), "-bind-to", "core", python, str(PROGRAMS / "mpi_twins.py"), case.name]


def measure(runtime: str, case: Case) -> float | None:
    """None if the peer is not installed, fails or runs out of time."""
    if (words := command(runtime, case)) is None:
        return None
    environment = {**os.environ, "RUNTIME": runtime, "PES": str(case.pes), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(["timeout", str(PATIENCE), *words], env=environment, capture_output=True, text=True)
    if found := re.search(rf"^RESULT {re.escape(case.name)} (\S+)$", done.stdout, re.MULTILINE):
        return float(found[1])
    if runtime.startswith("charmlike"):
        sys.exit(f"{done.stdout}{done.stderr}{case.name} failed")
    return None


def compare(cases: Sequence[Case], description: str | None) -> int:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--call", action="store_true", help="start our jobs with charmlike.run")
    parser.add_argument("names", nargs="*", metavar="CASE")
    options = parser.parse_args()
    ours = "charmlike.run" if options.call else "charmlike"
    short = []
    for case in cases:
        if options.names and case.name not in options.names:
            continue
        peers = {} if options.alone else case.targets
        rounds = [{runtime: measure(runtime, case) for runtime in (ours, *peers)} for _ in range(options.rounds)]
        times = [figures[ours] or 0 for figures in rounds]
        line = f"{case.name:22} {case.pes:3} PEs {statistics.median(times):12,.3f} us"
        for peer, target in peers.items():
            ratios = [theirs / time for figures, time in zip(rounds, times, strict=True) if (theirs := figures[peer])]
            if not ratios:
                line += f"   {peer} gave no result"
                continue
            line += f"   {statistics.median(ratios):7.1f}x {peer}" + (f" (target {target:g}x)" if target else "")
            if target and statistics.median(ratios) < target:
                short.append(f"{case.name} on {case.pes} PEs")
        print(line, flush=True)
    print(f"short: {', '.join(short)}" if short else "no target missed")
    return bool(short)
