"""Time an empty job from launch to exit, beside Charm4py, and measure what an idle one costs.

python bench/startup.py [--charmrun PATH] [PES ...]
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

# Every PE must have started and answered before the job may end.
EMPTY = """\
{imports}from {package} import Chare, Group, charm
class Member(Chare):
    def answer(self):
        pass
def main(args):
    Group(Member).answer(awaitable=True).get()
    charm.exit()
charm.start(main)
"""
IDLE = "from charmlike import charm\ncharm.start(lambda args: (charm.sleep(8), charm.exit()))\n"
LAUNCHER = [sys.executable, "-m", "charmlike", "run"]
LEAST_SPEEDUP = {2: 1.0, 64: 2.0}
MOST_IDLE_PERCENT = 2.0


def seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return time.perf_counter() - began


def start_up(command: list[str], script: Path, package: str, imports: str, pes: int) -> float:
    script.write_text(EMPTY.format(package=package, imports=imports))
    return statistics.median(seconds([*command, f"+p{pes}", str(script)]) for _ in range(7 if pes <= 8 else 1))


def idle_percent(script: Path) -> float:
    """The share of one core that an idle job of two PEs uses, with its launcher."""
    script.write_text(IDLE)
    with subprocess.Popen([*LAUNCHER, "+p2", str(script)]) as launcher:
        time.sleep(2)
        job = [psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children(recursive=True)]
        for process in job:
            process.cpu_percent()
        time.sleep(5)
        return float(sum(process.cpu_percent() for process in job))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pes", type=int, nargs="*", default=[2, 64, 128])
    parser.add_argument("--charmrun", default=shutil.which("charmrun"), help="Charm4py's launcher")
    options = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "job.py")
        for pes in options.pes:
            ours = start_up(LAUNCHER, script, "charmlike", "", pes)
            with_numpy = start_up(LAUNCHER, script, "charmlike", "import numpy\n", pes)
            line = f"{pes:4} PEs: {ours:.3f} s; importing NumPy {with_numpy:.3f} s"
            if options.charmrun and pes in LEAST_SPEEDUP:
                theirs = start_up([options.charmrun, "++local"], script, "charm4py", "", pes)
                line += f"; Charm4py {theirs:.3f} s, {theirs / ours:.1f}x ours (target {LEAST_SPEEDUP[pes]:g}x)"
                missed |= theirs / ours < LEAST_SPEEDUP[pes]
            print(line, flush=True)
        idle = idle_percent(script)
    print(f"idle: {idle:.1f}% of a core (target under {MOST_IDLE_PERCENT:g}%)")
    return int(missed or idle >= MOST_IDLE_PERCENT)


if __name__ == "__main__":
    sys.exit(main())
