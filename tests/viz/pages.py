"""Real profile pages, written and read in the test's own process."""

import os
import time

from charmlike.launch.linux import anonymous_file
from charmlike.runtime.profile.driver import Driver
from charmlike.runtime.profile.recorder import Recorder
from charmlike.viz.filters import Filters
from charmlike.viz.frame import Names
from charmlike.viz.job import WINDOW_MS, JobInfo
from charmlike.viz.period import Period
from charmlike.viz.sampler import Sampler, current_bin


def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


class Host:
    def __init__(self, pes=1, job_id="1"):
        self.job = JobInfo(job_id, ["app.py"], (tuple(range(pes)),), pes)
        self.pages = {pe: anonymous_file("page") for pe in range(pes)}
        self.recorders = [Recorder(fd, pe, pes) for pe, fd in self.pages.items()]
        self.drivers = [Driver(recorder) for recorder in self.recorders]
        self.names = Names()
        self.sampler = Sampler(self.job, self.pages, self.names, Filters(), None)
        self.frames = []
        self.end = 0

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for fd in self.pages.values():
            os.close(fd)

    def read(self, *, last=False):
        until = current_bin() - self.sampler.origin + (1 if last else -2)
        while self.end < until:
            self.end = min(until, (self.end // WINDOW_MS + 1) * WINDOW_MS)
            self.frames.append(self.sampler.read(self.end, latest=self.end == until, last=last and self.end == until))
        return Period(self.job, self.names, self.frames)
