"""Run every kind of traffic with a viewer attached, and fail if memory or open files grow.

python bench/soak.py [--minutes 10] [--pes 3] [--duty 0.3]
"""

import argparse
import asyncio
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import psutil

PROGRAM = Path(__file__).parent / "programs" / "mixed.py"
SAMPLES = 60
MOST_GROWTH_MB = 2.0
# The agent and the viewer keep a history of the profile. Shared memory swings with the blocks that are kept warm.
BOUNDED_MB = {"agent": 64.0, "viewer": 64.0, "shared": 8.0}

Sample = dict[str, tuple[float, int]]  # by process: megabytes and open files


async def be_a_page(url: str) -> int:
    """Read the viewer's stream to its end, and count the messages."""
    count = 0
    async with aiohttp.ClientSession() as session, session.ws_connect(url.replace("/?", "/stream?")) as stream:
        await stream.send_str("next")
        async for _ in stream:
            count += 1
            await asyncio.sleep(0.2)
            try:
                await stream.send_str("next")
            except ConnectionError:
                break
    return count


def sample(launcher: psutil.Process, pes: list[int]) -> Sample:
    """Each process's private memory, and the PEs' shared memory, whose pages pass from one to another."""
    shared = [part for pid in pes for part in psutil.Process(pid).memory_maps() if "memfd:" in part.path]
    found = {"shared": (sum(part.pss for part in shared) / 1e6, 0)}
    for process in [launcher, *launcher.children(recursive=True)]:
        name = "agent" if process == launcher else "viewer" if "--follow" in process.cmdline() else "keeper"
        name = f"PE {pes.index(process.pid)}" if process.pid in pes else name
        memory = process.memory_info()
        found[name] = (memory.rss - memory.shared) / 1e6, process.num_fds()
    return found


async def take_samples(launcher: psutil.Process, pes: list[int], seconds: float) -> list[Sample]:
    samples, began = [], time.monotonic()
    for number in range(SAMPLES):
        await asyncio.sleep(began + 0.95 * seconds * (number + 1) / SAMPLES - time.monotonic())
        if launcher.status() == psutil.STATUS_ZOMBIE:
            sys.exit("the job ended early")
        samples.append(sample(launcher, pes))
        if number % 6 == 5:
            cells = "  ".join(f"{name} {mb:.1f} MB {files} files" for name, (mb, files) in sorted(samples[-1].items()))
            print(f"{time.monotonic() - began:4.0f} s  {cells}", flush=True)
    return samples


def grew(samples: list[Sample]) -> bool:
    """Compare the last quarter with the second; the first is for warming up."""
    early, late = samples[SAMPLES // 4 : SAMPLES // 2], samples[-SAMPLES // 4 :]
    failed = False
    for name in sorted(samples[-1]):
        memory = statistics.median(at[name][0] for at in late) - statistics.median(at[name][0] for at in early)
        files = min(at[name][1] for at in late) - max(at[name][1] for at in early)
        allowed = BOUNDED_MB.get(name, MOST_GROWTH_MB)
        print(f"{name}: {memory:+.1f} MB (at most {allowed:g}), {max(files, 0):+} files")
        failed |= memory > allowed or files > 0
    return failed


async def soak(seconds: float, pes: int, duty: float) -> int:
    command = [sys.executable, "-m", "charmlike", "run", f"+p{pes}", "++view", str(PROGRAM), str(seconds), str(duty)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        assert job.stdout
        said = ""
        try:
            while not ((url := re.search(r"http://\S+", said)) and (pids := re.search(r"pids (.*)", said))):
                said += job.stdout.readline().decode() or sys.exit("the job did not start:\n" + said)
            page = asyncio.create_task(be_a_page(url[0]))
            samples = await take_samples(psutil.Process(job.pid), [int(pid) for pid in pids[1].split()], seconds)
            messages = await asyncio.wait_for(page, 60 + seconds / 10)
            print(f"{messages} messages to the page")
            job.wait(60)
        finally:
            job.terminate()
            print(job.stdout.read().decode(), end="")
    return int(grew(samples) or job.returncode != 0 or messages == 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--pes", type=int, default=3)
    parser.add_argument("--duty", type=float, default=0.3, help="the share of the time that the job works")
    options = parser.parse_args()
    return asyncio.run(soak(60 * options.minutes, options.pes, options.duty))


if __name__ == "__main__":
    sys.exit(main())
