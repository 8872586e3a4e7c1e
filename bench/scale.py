"""Start, work and end on 2 to 128 PEs of one host, and fail if the time or the memory for each PE grows.

python bench/scale.py [PES ...]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOB = """\
import json, time
import psutil
from charmlike import Chare, Group, Reducer, charm, coro
class Member(Chare):
    @coro
    def work(self):
        for _ in range(10):
            assert self.allreduce(1, Reducer.sum).get() == charm.numPes()
        return sum(self.thisProxy.index(ret=True).get())  # every PE talks to every other
    def index(self):
        return self.thisIndex
    def memory(self):
        return psutil.Process().memory_full_info().pss
def main(args):
    members, pes = Group(Member), charm.numPes()
    members.index(awaitable=True).get()
    started = time.monotonic()
    assert members.work(ret=True).get() == [sum(range(pes))] * pes
    print(json.dumps([started, sum(members.memory(ret=True).get())]))
    charm.exit()
charm.start(main)
"""
MOST_GROWTH = 1.25  # over the first row, for noise


def processor_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(script: Path, pes: int) -> tuple[float, float]:
    """Print a row, and return the seconds of start-up and the bytes for each PE."""
    began, used = time.monotonic(), processor_seconds()
    command = [sys.executable, "-m", "charmlike", "run", f"+p{pes}", str(script)]
    started, memory = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))
    start_up, whole, used = started - began, time.monotonic() - began, processor_seconds() - used
    print(
        f"{pes:4} PEs: start-up {start_up:.2f} s, whole job {whole:.2f} s; for each PE: "
        f"start-up {1e3 * start_up / pes:.0f} ms, processor {1e3 * used / pes:.0f} ms, {memory / pes / 1e6:.1f} MB",
        flush=True,
    )
    return start_up / pes, memory / pes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pes", type=int, nargs="*", default=[2, 8, 32, 64, 128])
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "job.py")
        script.write_text(JOB)
        rows = [measure(script, pes) for pes in parser.parse_args().pes]
    return int(any(max(column) > MOST_GROWTH * column[0] for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
