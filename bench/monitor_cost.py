"""What monitoring costs a job, and how soon an event is on the screen.

python bench/monitor_cost.py [recorder] [idle] [watched] [latency]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from charmlike.launch.linux import anonymous_file
from charmlike.runtime.profile.driver import Driver
from charmlike.runtime.profile.recorder import Recorder
from charmlike.viz import client

CHARMLIKE = [sys.executable, "-m", "charmlike"]

IDLE = """
from charmlike import charm
charm.start(lambda args: (print("running", flush=True), charm.sleep(60)))
"""

# Each PE keeps itself busy with 100 us methods, and counts them in a shared file.
WATCHED = """
import mmap, sys, time
from charmlike import Chare, Group, charm

class Worker(Chare):
    def __init__(self, path):
        with open(path, "r+b") as file:
            self.counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
        self.me = self.thisProxy[self.thisIndex]
        self.me.step()

    def step(self):
        end = time.perf_counter() + 100e-6
        while time.perf_counter() < end:
            pass
        self.counts[self.thisIndex * 16] += 1
        self.me.step()

charm.start(lambda args: (Group(Worker, args=[args[1]]), print("running", flush=True)))
"""

# Each event is a method with a new name, which begins at the time that it prints.
EVENTS = """
import random, time
from charmlike import Chare, charm

def event(self):
    print(time.time(), flush=True)
    time.sleep(0.4)

Events = type("Events", (Chare,), {f"event{number}_": event for number in range(20)})

def main(args):
    events = Chare(Events, onPE=1)
    print("running", flush=True)
    input()
    for number in range(20):
        time.sleep(random.random() / 10)
        getattr(events, f"event{number}_")(ret=True).get()
    charm.exit()

charm.start(main)
"""

# A legend entry is written in the same animation frame as the chart, and the frame after it has been painted.
NOTE_EVENTS = """() => {
  window.seen = {};
  new MutationObserver(() => {
    for (const [, number] of document.getElementById("legend").textContent.matchAll(/event(\\d+)_/g))
      requestAnimationFrame(() => (window.seen[number] ??= Date.now() / 1000));
  }).observe(document.getElementById("legend"), { childList: true });
}"""

# Stands in for the page, whose own CPU belongs to the browser and is often on another machine.
PAGE = """
import asyncio, sys, aiohttp
async def main():
    async with aiohttp.ClientSession() as session, session.ws_connect(sys.argv[1].replace("/?", "/stream?")) as page:
        await page.send_str("next")
        async for _ in page:
            await page.send_str("next")
asyncio.run(main())
"""


@contextmanager
def started(*command: str) -> Iterator[psutil.Popen]:
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.resume()
                process.terminate()


@contextmanager
def job(source: str, *args: str) -> Iterator[tuple[psutil.Popen, psutil.Process]]:
    """The launcher of a running job of two PEs, and its agent."""
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        print(source, file=script, flush=True)
        with started(*CHARMLIKE, "run", "+p2", script.name, *args) as launcher:
            launcher.stdout.readline()
            time.sleep(1.5)
            [agent] = [each for each in [launcher, *launcher.children(True)] if str(each.pid) in client.job_ids()]
            yield launcher, agent


def cpu_seconds(*processes: psutil.Process) -> float:
    """Of all their threads, to the nanosecond."""
    threads = (path for each in processes for path in Path(f"/proc/{each.pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def judge(what: str, figure: float, limit: float, unit: str) -> bool:
    print(f"{what}: {figure:.2f} {unit} (target {limit:g}){'' if figure <= limit else '  MISSED'}")
    return figure <= limit


def recorder() -> bool:
    driver, count = Driver(Recorder(anonymous_file("page"), 0, 2)), 1_000_000
    whole, clock = [], []
    for _ in range(30):
        began = time.perf_counter_ns()
        driver.messages("Block.step", count)
        between = time.perf_counter_ns()
        driver.clock_readings(2 * count)
        whole.append((between - began) / count)
        clock.append((time.perf_counter_ns() - between) / count)
    print(f"two clock readings alone: {statistics.median(clock):.2f} ns")
    return judge("recording a message", statistics.median(whole), 30, "ns")


def idle() -> bool:
    with job(IDLE) as (launcher, _):
        everyone = [launcher, *launcher.children(recursive=True)]
        before = cpu_seconds(*everyone)
        time.sleep(5)
        return judge("an idle job with its agent", 100 * (cpu_seconds(*everyone) - before) / 5, 2, "% of a core")


def watched() -> bool:
    """Alternates between a watched job and the same job with its agent and viewer stopped, so that drift cancels."""
    with tempfile.NamedTemporaryFile() as counts:
        counts.truncate(4096)

        def methods() -> int:
            return sum(memoryview(os.pread(counts.fileno(), 4096, 0)).cast("Q"))

        with (
            job(WATCHED, counts.name) as (_, agent),
            started(*CHARMLIKE, "view", str(agent.pid), "--follow") as viewer,
            started(sys.executable, "-c", PAGE, viewer.stdout.readline().strip()) as page,
        ):
            time.sleep(6)
            slowdowns, agent_cores, viewer_cores = [], [], []
            for _ in range(8):
                figures = []
                for switch, settle, seconds in ((psutil.Process.suspend, 0.05, 1), (psutil.Process.resume, 0.3, 2)):
                    for process in (agent, viewer):
                        switch(process)
                    time.sleep(settle)
                    cpu = [cpu_seconds(each) for each in (agent, viewer, page)]
                    done, began = methods(), time.perf_counter()
                    time.sleep(seconds)
                    figures.append((methods() - done) / (time.perf_counter() - began))
                used = [(cpu_seconds(each) - c) / 2 for each, c in zip((agent, viewer, page), cpu, strict=True)]
                displaced = (used[1] + used[2]) / 2 if len(os.sched_getaffinity(0)) <= 2 else 0
                slowdowns.append(1 - figures[1] / figures[0] - displaced)
                agent_cores.append(used[0])
                viewer_cores.append(used[1])
    agent_share, viewer_share = 100 * statistics.median(agent_cores), 100 * statistics.median(viewer_cores)
    print("slowdown in each round:", " ".join(f"{slowdown:.2%}" for slowdown in slowdowns))
    print(f"agent {agent_share:.2f}%, viewer {viewer_share:.2f}% of a core")
    return judge("agent plus viewer", agent_share + viewer_share, 3, "% of a core") & judge(
        "slowdown of 100 us methods, beyond the viewer's CPU", 100 * statistics.median(slowdowns), 1, "%"
    )


def latency() -> bool:
    from playwright.sync_api import sync_playwright

    with (
        job(EVENTS) as (launcher, agent),
        started(*CHARMLIKE, "view", str(agent.pid), "--follow") as viewer,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.goto(viewer.stdout.readline())
        page.get_by_role("button", name="1 s", exact=True).click()
        page.evaluate(NOTE_EVENTS)
        began = map(float, launcher.communicate("\n")[0].split())
        seen = page.evaluate("window.seen")
    delays = [1000 * (seen[str(number)] - moment) for number, moment in enumerate(began)]
    print(f"from an event to the screen, median of {len(delays)}: {statistics.median(delays):.0f} ms")
    return judge("from an event to the screen, at worst", max(delays), 300, "ms")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (recorder, idle, watched, latency)}
    sys.exit(sum(not cases[name]() for name in sys.argv[1:] or cases))
