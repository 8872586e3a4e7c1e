"""Time the job queue: from `submit` to a running PE, the commands with 10,000 jobs queued, and replays.

python bench/queueing.py [LOG]

LOG is in the Standard Workload Format. With --kth it is the filtered KTH SP2 log, whose figures are known.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from charmlike.jobs import swf
from charmlike.jobs.bridge import Bridge

CHARMLIKE = [sys.executable, "-m", "charmlike"]
STAMP = "import time\nfrom charmlike import charm\ncharm.start(lambda args: (print(time.time()), charm.exit()))\n"
SLEEP = "from charmlike import charm\ncharm.start(lambda args: charm.sleep(600))\n"
MOST_SECONDS = 0.5
MOST_REPLAY_SECONDS = 3.0
MOST_GROWTH = 13.0  # for ten times the log
MOST_ERROR = 0.005
# Mean wait and mean bounded slowdown: predictsim's published results, and for FCFS an independent simulation's.
KTH = {"easy": (6836.9, 92.58), "shortest": (5904.1, 69.41), "fcfs": (353776, 6815)}
missed = []


def charmlike(*words: str) -> str:
    return subprocess.run([*CHARMLIKE, *words], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def timed(*words: str) -> tuple[float, str]:
    began = time.perf_counter()
    output = charmlike(*words)
    return time.perf_counter() - began, output


def report(what: str, value: float, most: float, form: str = "{:.3f} s") -> None:
    print(f"{what}: {form.format(value)} (target under {form.format(most)})", flush=True)
    if value >= most:
        missed.append(what)


def time_to_pe(command: str) -> float:
    time.sleep(0.2)  # for the last scheduler to leave
    began = time.time()
    output = charmlike(command, "stamp.py")
    if command == "submit":
        time.sleep(MOST_SECONDS)  # `logs` would compete for the cores
        output = charmlike("logs", "--follow", output)
    return float(output) - began


def starting() -> None:
    Path("stamp.py").write_text(STAMP)
    run, submit = (statistics.median(time_to_pe(command) for _ in range(5)) for command in ("run", "submit"))
    report(f"from submit to a running PE, with no scheduler yet (`run`: {run:.3f} s)", submit, MOST_SECONDS)


def long_queue(jobs: int) -> None:
    Path("sleep.py").write_text(SLEEP)
    bridge = Bridge()
    words = ["++timelimit", "600", "sleep.py"]
    wide = [f"+p{bridge.machine()[0].cores}", *words]
    try:
        charmlike("submit", *words)
        with bridge.store.transaction():
            for _ in range(jobs):  # all too wide for the free cores, so that backfilling has to look at every one
                bridge.add_job(wide)
        for command in (["submit", *wide], ["queue"], ["queue", "--json"]):
            seconds = statistics.median(timed(*command)[0] for _ in range(3))
            report(f"`{' '.join(command[:2])}` with {jobs:,} jobs waiting", seconds, MOST_SECONDS)
    finally:
        charmlike("cancel", "--all")


def replays(path: str, known: dict[str, tuple[float, float]]) -> None:
    log = swf.read(path)
    span = 2 * max(job.submitted + seconds for job, seconds in log.runs)
    with open("tenfold.swf", "w") as tenfold:
        print(f"; MaxProcs: {log.cores}", file=tenfold)
        for copy in range(10):
            for job, seconds in log.runs:
                fields = f"{job.submitted + copy * span:.0f} -1 {seconds:.0f} -1 -1 -1 {job.cores} {job.limit:.0f}"
                print(job.id, fields, *[-1] * 9, file=tenfold)
    for policy in KTH:
        seconds, output = timed("queue", "replay", path, "--policy", policy, "--json")
        figures = [json.loads(output)[name] for name in ("mean_wait", "mean_bounded_slowdown")]
        report(
            f"replay {policy}, mean wait {figures[0]:.1f} s, slowdown {figures[1]:.2f}", seconds, MOST_REPLAY_SECONDS
        )
        if policy in known:
            error = max(abs(ours / theirs - 1) for ours, theirs in zip(figures, known[policy], strict=True))
            report("  off the known figures by", error, MOST_ERROR, "{:.2%}")
        growth = timed("queue", "replay", "tenfold.swf", "--policy", policy)[0] / seconds
        report("  ten times the log takes", growth, MOST_GROWTH, "{:.1f}x")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", type=os.path.abspath)
    parser.add_argument("--kth", action="store_true", help="compare with the known figures")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["CHARMLIKE_QUEUE"] = os.path.join(folder, "state")
        starting()
        long_queue(10_000)
        if options.log:
            replays(options.log, KTH if options.kth else {})
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
