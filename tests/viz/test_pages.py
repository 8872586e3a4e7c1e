"""From the recorder to frames."""

import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from pages import Host, spin

from charmlike.launch.linux import anonymous_file
from charmlike.viz.filters import Filters
from charmlike.viz.frame import UNKNOWN, Names, gather
from charmlike.viz.job import JobInfo
from charmlike.viz.period import Period
from charmlike.viz.sampler import Sampler, current_bin


@pytest.fixture
def host():
    with Host(2) as host:
        yield host


def seconds(period, name):
    return period.by_activity[period.names.id(name)]


def assert_every_bin_is_whole(frames, pes):
    _, slot, micros = gather(frames, "profile").T
    assert np.bincount(slot, micros).tolist() == [1000 * pes] * frames[-1].end


@pytest.mark.parametrize("name", ["idle", "overhead", "unknown", "other"])
def test_a_function_with_the_name_of_one_of_our_activities_is_its_own(host, name):
    host.drivers[0].start(name)
    host.drivers[0].stop()
    calls = {label: count for label, (count, _) in host.recorders[0].totals()["activities"].items() if count}
    assert calls == {f"{name}()": 1}


def test_time_is_counted_once_whenever_the_page_is_read(host):
    driver, chance = host.drivers[0], random.Random(1)
    for _ in range(300):
        driver.start(chance.choice("abc"))
        spin(chance.choice([0, 1e-5, 3e-4, 4e-3]))
        if chance.random() < 0.2:
            host.read()
        driver.stop()
        driver.idle()
        spin(chance.choice([0, 1e-4]))
        driver.wake()
    period = host.read(last=True)
    assert_every_bin_is_whole(host.frames, 2)
    totals = host.recorders[0].totals()["activities"]
    assert sum(totals[name][0] for name in "abc") == 300
    for name in "abc":
        assert period.calls[host.names.id(name)] == totals[name][0]
        assert seconds(period, name) == pytest.approx(totals[name][1], rel=0.002)


def test_a_span_agrees_with_the_system_clock(host):
    driver = host.drivers[0]
    outer = time.monotonic()
    driver.start("long")
    inner = time.monotonic()
    time.sleep(0.05)
    inner = time.monotonic() - inner
    ticks = driver.stop()
    outer = time.monotonic() - outer
    for measured in (seconds(host.read(last=True), "long"), ticks / host.recorders[0].ticks_per_second):
        assert 0.999 * inner <= measured <= 1.001 * outer


def test_methods_of_under_a_microsecond_do_not_round_to_nothing(host):
    driver = host.drivers[0]
    for _ in range(200):
        driver.messages("tiny", 5)
        driver.idle()
        spin(0.001)
        driver.wake()
    exact = host.recorders[0].totals()["activities"]["tiny"][1]
    assert seconds(host.read(last=True), "tiny") == pytest.approx(exact, rel=0.02, abs=2e-6)
    assert exact > 2e-6


def test_a_method_shows_while_it_runs(host):
    host.drivers[1].start("stuck")
    time.sleep(0.05)
    assert seconds(host.read(), "stuck") >= 0.045
    name, so_far = host.sampler.running(1)
    assert (name, host.sampler.running(0)) == ("stuck", None)
    assert so_far >= 0.049


def test_resuming_counts_time_but_no_call(host):
    for begin in (host.drivers[0].start, host.drivers[0].resume):
        begin("coroutine")
        spin(0.002)
        host.drivers[0].stop()
    [method] = host.read(last=True).methods
    assert (method.name, method.calls) == ("coroutine", 1)
    assert method.seconds >= 0.0039


def test_percentiles(host):
    for number in range(200):
        host.drivers[0].start("step")
        spin(0.004 if number % 40 == 0 else 100e-6)
        host.drivers[0].stop()
    [method] = host.read(last=True).methods
    assert 93e-6 < method.median < 125e-6
    assert method.p99 > 0.0037


def test_time_that_the_ring_has_lost_is_unknown(host):
    names, driver = [f"m{number}" for number in range(400)], host.drivers[0]
    for _ in range(600):
        for name in names:
            driver.start(name)
            spin(1.2e-6)
            driver.stop()
    period = host.read(last=True)
    assert_every_bin_is_whole(host.frames, 2)
    assert 0 < period.by_row[0, UNKNOWN] < period.seconds


def test_names_past_the_limit_fold_into_other(host):
    recorder = host.recorders[0]
    ids = [recorder.activity(f"m{number}") for number in range(1100)]
    assert len(set(ids)) == 1021
    assert ids[-1] == recorder.activity("other")
    assert recorder.activity("m5") == ids[5]


def test_traffic_and_queues(host):
    for _ in range(10):
        host.drivers[0].sent(1, 100)
    time.sleep(0.005)
    host.read()
    for _ in range(3):
        host.drivers[1].received()
    period = host.read(last=True)
    assert period.traffic.tolist() == [[[0, 10], [0, 0]], [[0, 1000], [0, 0]]]
    assert period.total("gauges", "queued", 2).tolist() == [0, 7]
    assert period.total("gauges", "kibibytes", 2).min() > 10_000


def test_phases_nest_overlap_and_show_while_open(host):
    outer, inner = host.recorders[0].phase("outer"), host.recorders[0].phase("inner")
    began = time.monotonic()
    outer.__enter__()
    with outer:
        inner.__enter__()
        time.sleep(0.02)
    assert host.read().total("phases", "micros", 9)[host.names.id("inner")] >= 17_000
    outer.__exit__(None, None, None)
    outer_limit = time.monotonic() - began
    time.sleep(0.02)
    inner.__exit__(None, None, None)
    inner_limit = time.monotonic() - began
    time.sleep(0.01)
    period = host.read(last=True)
    ids = [host.names.id("outer"), host.names.id("inner")]
    outer_seconds, inner_seconds = period.total("phases", "micros", 9)[ids] / 1e6
    assert 0.02 <= outer_seconds <= outer_limit + 2e-6
    assert 0.04 <= inner_seconds <= inner_limit + 2e-6
    assert period.total("phases", "calls", 9)[ids].tolist() == [2, 1]


def test_a_flood_of_counters_and_phases_keeps_the_count_and_the_last_value(host):
    for number in range(100_000):
        with host.recorders[0].phase("loop"):
            host.recorders[0].counter("n", number)
    period = host.read(last=True)
    assert period.total("phases", "calls", 1).sum() == 100_000
    assert gather(host.frames, "counters")[-1, 3:].view(np.float64).tolist() == [99_999] * 3


def test_bad_labels_and_marks_are_refused(host):
    recorder = host.recorders[0]
    with pytest.raises(TypeError, match="must be a str, not int"):
        recorder.phase(3)
    with pytest.raises(TypeError, match="real number"):
        recorder.counter("x", "1")
    with pytest.raises(ValueError, match="limit is 4096"):
        recorder.mark("big", text="x" * 5000)
    for number in range(256):
        recorder.counter(f"c{number}", 0)
    with pytest.raises(ValueError, match="at most 256 names"):
        recorder.phase("one more")


def test_marks_survive_the_ring_going_round(host):
    for number in range(1000):
        host.recorders[1].mark("round", number=number, padding="x" * 3000)
    host.read(last=True)
    marks = host.frames[-1].marks
    assert [mark["facts"]["number"] for mark in marks] == list(range(1000 - len(marks), 1000))
    assert len(marks) >= 300
    assert (marks[0]["kind"], marks[0]["pe"]) == ("round", 1)


def test_a_writer_in_another_process_that_starts_late_is_stopped_and_killed():
    page, names, job = anonymous_file("page"), Names(), JobInfo("1", [], ((0,),), 1)
    sampler, frames, chance = Sampler(job, {0: page}, names, Filters(), None), [], random.Random(2)
    source = f"""
from charmlike.runtime.profile.driver import Driver
from charmlike.runtime.profile.recorder import Recorder
driver = Driver(Recorder({page}, 0, 1))
while True:
    driver.messages("a", 100), driver.messages("b", 100)
"""
    with subprocess.Popen([sys.executable, "-c", source], pass_fds=[page]) as writer:
        try:
            while len(names) < 6 or len(frames) < 300:
                time.sleep(0.002)
                writer.send_signal(chance.choice([signal.SIGSTOP, signal.SIGCONT, signal.SIGCONT, signal.SIGCONT]))
                frames.append(sampler.read(max(current_bin() - sampler.origin - 2, 1), latest=True, last=False))
        finally:
            writer.kill()
    frames.append(sampler.read(current_bin() - sampler.origin + 1, latest=True, last=True))
    os.close(page)
    assert_every_bin_is_whole(frames, 1)
    assert [method.calls > 0 for method in Period(job, names, frames).methods] == [True, True]
