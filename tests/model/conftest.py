"""Every job of this suite starts through the `jobs` fixture, once for each transport.

A test that takes `pes` runs inside a job of that many PEs, as the entry coroutine. All such tests with equal `pes`
share a job; if that job fails, they are halved until the culprit is found.
"""

import traceback
import warnings

import pytest
from jobs import run_job, start_job
from model.common import Worker, results

import charmlike
from charmlike import Group, charm

TRANSPORTS = {"shm": {}}  # each with the options of charmlike.run that select it


class Jobs:
    def __init__(self, options):
        self.options = options
        self.flags = [word for name, value in options.items() for word in (f"++{name.replace('_', '-')}", value)]
        self.outcomes = {}

    def call(self, main, *args, pes=2):
        return charmlike.run(main, *args, pes=pes, timelimit=100, **self.options)

    def start(self, source, pes=2, args=(), **options):
        return start_job(source, pes, [*(self.flags if pes else ()), *args], **options)

    def run(self, source, pes=2, args=(), **options):
        return run_job(source, pes, [*(self.flags if pes else ()), *args], **options)


@pytest.fixture(scope="session", params=TRANSPORTS)
def jobs(request):
    return Jobs(TRANSPORTS[request.param])


@pytest.fixture(params=[1, 2, 5])
def pes(request, jobs):
    return request.param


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
