import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from charmlike.jobs import policies
from charmlike.jobs.model import Host, Job, QueueError
from charmlike.jobs.simulation import forecast, simulate

CORES = 12
HOSTS = {"a": [[0, 1, 2], [3, 4, 5]], "b": [[0, 1], [2, 3]], "c": [[0, 1]]}
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
workloads = st.lists(
    st.tuples(st.integers(0, 30), st.integers(1, CORES), st.integers(1, 40), st.sampled_from([0, 0, 3, 30])),
    min_size=5,
    max_size=30,
).map(lambda rows: [(Job(str(i), cores, run + slack, at), run) for i, (at, cores, run, slack) in enumerate(rows)])


def hosts(taken=()):
    return [
        Host(name, nodes, [[core for core in node if (name, core) not in taken] for node in nodes])
        for name, nodes in HOSTS.items()
    ]


def earliest(job, now, running):
    """By trying every time at which a running job's limit is up."""
    ends = [(other.started + other.limit, other.cores) for other in running]
    times = sorted({now, *(end for end, _ in ends)})
    return next(time for time in times if CORES - sum(cores for end, cores in ends if end > time) >= job.cores)


@pytest.mark.parametrize("name", ["easy", "shortest"])
@seeded
@given(workloads)
def test_backfilling_never_delays_the_first_job_in_line(name, runs):
    promised = {}

    def watched(now, waiting, running, free):
        chosen = policies.scheduling(name)(now, waiting, running, free)
        ahead = list(running)
        for job in waiting:
            if job not in chosen:
                promised[job.id] = min(promised.get(job.id, math.inf), earliest(job, now, ahead))
                break
            ahead.append(job._replace(started=now))
        return chosen

    starts = {job.id: job.started for job in simulate(watched, runs, CORES)}
    assert len(starts) == len(runs)
    assert all(starts[job_id] <= time for job_id, time in promised.items())


@pytest.mark.parametrize("allocation", ["compact", "spread"])
@seeded
@given(workloads, st.sampled_from(["fcfs", "easy", "shortest"]))
def test_no_core_is_given_out_twice(allocation, runs, name):
    ends = {}
    for job in simulate(getattr(policies, name), runs, CORES):
        taken = {core for core, end in ends.items() if end > job.started}
        cores = getattr(policies, allocation)(job.cores, hosts(taken))
        chosen = {(host, core) for host in cores for core in cores[host]}
        assert len(chosen) == job.cores and not chosen & taken
        assert all(any(core in node for node in HOSTS[host]) for host, core in chosen)
        ends |= dict.fromkeys(chosen, job.ended)


@pytest.mark.parametrize(("name", "expected"), [("fcfs", []), ("easy", ["long"]), ("shortest", ["short"])])
def test_who_may_pass(name, expected):
    running = [Job("running", 3, 100, started=0)]
    waiting = [Job("first", 4, 10), Job("too long", 1, 91), Job("long", 1, 90), Job("short", 1, 5)]
    assert [job.id for job in policies.scheduling(name)(10, waiting, running, 1)] == expected


def test_a_long_job_may_have_the_cores_that_the_first_will_not_need():
    waiting = [Job("first", 5), Job("a", 1), Job("b", 1)]
    assert list(policies.easy(0, waiting, [Job("running", 4, 100, started=0)], 2)) == [waiting[1]]


def test_jobs_without_limits_cannot_starve_the_first():
    running = [Job("a", 1, started=0), Job("b", 2, started=0)]
    waiting = [Job("first", 3), Job("endless", 1), Job("limited", 1, 60)]
    assert list(policies.easy(0, waiting, running, 1)) == [waiting[2]]


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [
        ("compact", 2, {"c": [0, 1]}),
        ("compact", 3, {"b": [0, 1, 2]}),
        ("compact", 6, {"a": [0, 1, 2, 3, 4, 5]}),
        ("compact", 8, {"a": [0, 1, 2, 3, 4, 5], "c": [0, 1]}),
        ("spread", 5, {"a": [0, 3], "b": [0, 2], "c": [0]}),
    ],
)
def test_allocation(name, count, expected):
    assert policies.allocation(name)(count, hosts()) == expected


def test_compact_keeps_a_numa_node_whole():
    assert policies.compact(2, hosts({("a", 5)})[:1]) == {"a": [3, 4]}


def test_forecast():
    running = [Job("overdue", 1, 5, started=0), Job("running", 1, 100, started=0)]
    waiting = [Job("wide", 2, 50), Job("short", 1, 20), Job("endless", 2), Job("unknown", 2, 5)]
    assert forecast(policies.easy, 10, waiting, running, 0) == {"short": 10, "wide": 100, "endless": 150}


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("waiting", "more than the 2 free cores"),
        ("[waiting[0]] * 2", "a job twice"),
        ("running", "not waiting"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_policy_of_the_users_is_checked(body, complaint, monkeypatch):
    monkeypatch.setattr(math, "policy", eval(f"lambda now, waiting, running, free: {body}"), raising=False)
    with pytest.raises(QueueError, match=f"math:policy failed.*{complaint}"):
        policies.scheduling("math:policy")(0, [Job("a", 1), Job("b", 2)], [Job("c", 1)], 2)


def test_an_allocation_of_the_users_is_checked(monkeypatch):
    monkeypatch.setattr(math, "policy", lambda count, hosts: {"a": [0] * count}, raising=False)
    with pytest.raises(QueueError, match="not 2 free cores"):
        policies.allocation("math:policy")(2, hosts())
