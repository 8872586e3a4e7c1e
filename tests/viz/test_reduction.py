"""The reduction with no I/O: any tree, any order of arrival, any back-pressure."""

import asyncio
import random
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from generated import Generated, contents, frames_of, job_of, odd_pe
from hypothesis import given, settings
from hypothesis import strategies as st

from charmlike.viz.filters import Filters, Statistics
from charmlike.viz.frame import SCHEMAS, TIMELESS, Frame, Names, gather, merge
from charmlike.viz.history import LEVEL_BYTES, LEVELS, Backlog, History, within
from charmlike.viz.tables import Accumulator
from charmlike.viz.tree import Tree
from charmlike.viz.wire import Decoder, Encoder

FILTERS = Filters()


def direct_sum(frames, scale):
    """By dictionaries, so that it shares nothing with the code under test."""
    sums = {}
    for frame in frames:
        for table, rows in contents(frame)[0].items():
            rules = SCHEMAS[table].rules
            keys = len(rules.rstrip("+"))
            for row in rows if table != "running" else ():
                key = (
                    table,
                    *(x // (scale // frame.scale) if r == "t" else x for x, r in zip(row[:keys], rules, strict=False)),
                )
                sums[key] = [a + b for a, b in zip(sums.get(key, [0] * 9), row[keys:], strict=False)]
    return sums


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 9), st.sampled_from([1, 3, 40]), st.randoms(use_true_random=True))
def test_the_roots_sums_equal_a_direct_sum(hosts, per_host, chance):
    job = job_of(hosts * per_host, per_host)
    parents = [None, *(chance.randrange(host) for host in range(1, hosts))]
    names = [Names() for _ in range(hosts)]
    for each in names:
        for number in range(chance.randrange(3)):
            each.id(f"a name that shifts the others' ids {number}")
    all_windows = Accumulator("kk+")

    def measure(micros, host_names):
        all_windows.extend([(pe, names[0].id(host_names[name]), time) for pe, name, time in micros.tolist()])
        return FILTERS.measure(micros, host_names)

    sources = [
        Generated(job, pes, names[host], SimpleNamespace(measure=measure), 0) for host, pes in enumerate(job.hosts)
    ]
    links = [(Encoder(), Decoder(names[parent or 0], job)) for parent in parents]
    for source in sources:
        source.end = 970
    unread = [[source.read(until) for until in (980, 1000, 1025)] for source in sources]
    made = [frame for frames in unread for frame in frames]
    held = [[] for _ in range(hosts)]
    while any(unread) or any(held[1:]):
        host = chance.randrange(hosts)
        if unread[host] and chance.random() < 0.5:
            held[host].append(unread[host].pop(chance.randrange(len(unread[host]))))
        elif host and held[host]:
            frame, held[host] = within(held[host], 4 if chance.random() < 0.05 else 256, FILTERS.merge), []
            held[parents[host]] += links[host][1].feed(links[host][0].encode(frame))
    root = merge(held[0], merge_states=FILTERS.merge)
    assert direct_sum([root], root.scale) == direct_sum(made, root.scale)
    assert root.windows == {0: FILTERS.measure(all_windows.take(), names[0])}


def test_the_built_in_filters():
    names = Names()
    rows = [(pe, name, micros) for pe in range(20) for name, micros in ((0, 1000 - 50 * pe), (names.id("m"), 50 * pe))]
    states = FILTERS.measure(np.array(rows), names)
    busy = np.arange(20) / 20
    expected = {"min": 0, "max": 0.95, "mean": busy.mean(), "deviation": busy.std()}
    assert Statistics.result(states["statistics"]) == pytest.approx(expected)
    assert states["histogram"] == [1] * 20
    assert [pe for _, pe in states["outliers"]] == [0, 1, 2, 3, 16, 17, 18, 19]
    assert [(method, pes) for method, _, pes, _, _ in states["classes"]] == [("", 3), *(("m", n) for n in (5, 5, 5, 2))]


def test_a_failing_filter_is_reported_once_and_spares_the_others(capsys):
    class Broken:
        name = "broken"

        def measure(self, window):
            return {1, 2}

    filters = Filters([Broken()])
    for _ in range(2):
        assert "broken" not in (states := filters.measure(np.array([[0, 0, 10]]), Names()))
        assert states["histogram"][0] == 1
    assert capsys.readouterr().err.count("'broken' failed") == 1


def test_one_odd_pe_in_thousands_is_an_outlier():
    job = job_of(2048, 64)
    *_, frame = frames_of(job, 1000)
    assert frame.windows[0]["outliers"][-1][1] == odd_pe(job)
    assert len(frame.tables["rows"]) == 256 * 5


@pytest.mark.parametrize("fanout", [1, 2, 4, 7])
def test_every_host_finds_its_way_to_every_other(fanout):
    trees = [Tree(host, ("",) * 23, b"", b"", 0, fanout=fanout) for host in range(23)]
    for start in range(23):
        for target in range(23):
            path = [start]
            while path[-1] != target:
                tree = trees[path[-1]]
                path.append(tree.next_hop(target))
                assert path[-1] in tree.children(tree.host) or tree.host in tree.children(path[-1])
                assert len(tree.children(tree.host)) <= fanout
                assert len(path) == len(set(path))


def ticks(count, names):
    bins = np.arange(100)
    for tick in range(count):
        rows = np.column_stack([np.repeat([0, 1], 100), np.tile(bins + 100 * tick, 2), np.repeat([700, 300], 100)])
        yield Frame(names, 100 * tick, 100 * tick + 100, tables={"profile": rows})


def test_history_keeps_all_of_a_long_run_in_bounded_memory():
    assert LEVELS * LEVEL_BYTES <= 48 << 20
    history = History(level_bytes=40_000)
    tracemalloc.start()
    for frame in ticks(20_000, Names()):
        history.add(frame)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    frames = history.frames()
    assert history.nbytes <= LEVELS * 40_000
    assert used <= LEVELS * 40_000 * 64 / 48  # with the interpreter's own overheads, the stated bound is 64 MB
    assert [frame.start for frame in frames] == [0, *(frame.end for frame in frames[:-1])]
    assert frames[0].scale > frames[-1].scale == 1
    assert merge(frames, TIMELESS).tables["profile"][:, 2].tolist() == [700 * 2_000_000, 300 * 2_000_000]


def test_a_consumer_that_falls_behind_gets_coarse_frames_with_the_same_sums():
    backlog = Backlog()
    for frame in ticks(1000, Names()):
        backlog.add(frame)
    frames = asyncio.run(backlog.take())
    assert frames[0].scale > 1
    assert len(gather(frames, "profile")) < 2000
    assert gather(frames, "profile")[:, 2].sum() == 1000 * 100_000


def test_counters_keep_their_mean_and_range_when_coarsened():
    values = random.Random(3).sample(range(-500, 500), 64)
    bits = np.array(values, np.float64).view(np.int64)
    rows = np.column_stack([np.full(64, 4), np.arange(64), np.ones(64, np.int64), bits, bits, bits])
    [row] = merge([Frame(Names(), 0, 64, tables={"counters": rows})], 64).tables["counters"]
    assert [row[2], *row[3:].view(np.float64)] == [64, sum(values), min(values), max(values)]
