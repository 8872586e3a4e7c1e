"""Every job of this suite starts through the `jobs` fixture, once for each transport.

A test that takes `pes` runs inside a job of that many PEs, as the entry coroutine. All such tests with equal `pes`
share a job; if that job fails, they are halved until the culprit is found.
"""

import os
import traceback
import warnings
from unittest.mock import patch
from zlib import crc32

import pytest
from jobs import run_job, start_job
from model.common import Worker, results

import charmlike
from charmlike import Group, charm

TWO_HOSTS = {"hosts": "127.0.0.2,127.0.0.3"}
TRANSPORTS = {  # each with the options of charmlike.run that select it
    "shm": {},
    "zmq": TWO_HOSTS | {"transport": "zmq"},
    "mpich": TWO_HOSTS | {"transport": "mpi"},
    "openmpi": TWO_HOSTS | {"transport": "mpi"},
}


class Jobs:
    def __init__(self, options, env):
        self.options = options
        self.env = env
        self.flags = [word for name, value in options.items() for word in (f"++{name.replace('_', '-')}", value)]
        self.outcomes = {}

    def call(self, main, *args, pes=2):
        with patch.dict(os.environ, self.env):
            return charmlike.run(main, *args, pes=pes, timelimit=100, **self.options)

    def start(self, source, pes=2, args=(), env=None, **options):
        return start_job(source, pes, [*(self.flags if pes else ()), *args], env=self.env | (env or {}), **options)

    def run(self, source, pes=2, args=(), env=None, **options):
        return run_job(source, pes, [*(self.flags if pes else ()), *args], env=self.env | (env or {}), **options)


@pytest.fixture(scope="session", params=TRANSPORTS)
def jobs(request, mpis):
    options = TRANSPORTS[request.param]
    return Jobs(options, mpis(request.param).env if options.get("transport") == "mpi" else {})


@pytest.fixture(params=[1, 2, 5])
def pes(request, jobs):
    return request.param


def pytest_collection_modifyitems(items):
    items[:] = filter(is_worth_running, items)


def is_worth_running(item):
    """One PE is on one host. MPI is slow to start, so tests with a job of their own take turns between the two."""
    pes, transport = job_of(item)
    if pes is None and transport in ("mpich", "openmpi"):
        return crc32(item.name.replace(transport, "").encode()) % 2 == (transport == "mpich")
    return pes != 1 or transport in (None, "shm")


def job_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("pes"), parameters.get("jobs")


def case_of(item):
    return item.obj, {name: value for name, value in item.callspec.params.items() if name != "jobs"}


def run_cases(cases):
    results(Group(Worker), lambda _: warnings.simplefilter("error"))
    failures = []
    for test, arguments in cases:
        try:
            test(**arguments)
            charm.waitQD()
            failures.append(None)
        except (Exception, pytest.fail.Exception):
            failures.append(traceback.format_exc())
    return failures


def run_batch(jobs, cases, pes):
    """What went wrong in each case, or None."""
    try:
        return jobs.call(run_cases, cases, pes=pes)
    except Exception as error:
        report = "".join(traceback.format_exception_only(error))
    print(report)
    if len(cases) == 1:
        return [report]
    middle = len(cases) // 2
    failures = run_batch(jobs, cases[:middle], pes) + run_batch(jobs, cases[middle:], pes)
    return failures if any(failures) else [f"The job that it shared with others failed: {report}"] * len(cases)


def pytest_pyfunc_call(pyfuncitem):
    if "pes" not in pyfuncitem.funcargs:
        return None
    jobs, pes = pyfuncitem.funcargs["jobs"], pyfuncitem.funcargs["pes"]
    if pyfuncitem not in jobs.outcomes:
        batch = [item for item in pyfuncitem.session.items if job_of(item) == job_of(pyfuncitem)]
        jobs.outcomes.update(dict.fromkeys(batch, f"Its job was cut short in {pyfuncitem.name}"))
        jobs.outcomes.update(zip(batch, run_batch(jobs, list(map(case_of, batch)), pes), strict=True))
    if failure := jobs.outcomes[pyfuncitem]:
        pytest.fail(failure, pytrace=False)
    return True
