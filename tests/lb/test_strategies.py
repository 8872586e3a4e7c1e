"""What each strategy promises, on any loads."""

import ctypes
import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from charmlike.lb import Loads, names, pause_seconds, place, predicted_times, strategy_named
from charmlike.lb.auto import HORIZON

quickly = settings(max_examples=100, deadline=None, derandomize=True, database=None)
BALANCING = ["AutoLB", "GreedyLB", "GreedyRefineLB", "HierarchicalLB", "MetisLB"]


@st.composite
def any_loads(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    chares, pes = draw(st.integers(0, 12) | st.integers(0, 400)), draw(st.integers(1, 20))
    scale = draw(st.sampled_from([1e-7, 1e-3, 100.0]))
    seconds = scale * random.lognormal(0, draw(st.sampled_from([0, 0.03, 1, 6])), chares)
    seconds *= random.random(chares) >= draw(st.sampled_from([0, 0.5, 1]))
    pairs = draw(st.integers(0, 3)) * chares
    optional = {
        "movable": random.random(chares) < random.random(),
        "move_seconds": scale * random.exponential(2, chares),
        "background": scale * random.exponential(3, pes),
        "speeds": random.uniform(0.1, 1, pes),
        "hosts": random.integers(4, size=pes) * 7,
        "traffic": (*random.integers(max(chares, 1), size=(2, pairs)), random.integers(1000, size=pairs)),
        "round": random.integers(1000),
        "round_seconds": scale * random.random(),
        "history": np.where(random.random(chares) < 0.1, np.nan, seconds * random.lognormal(0, 0.1, chares)),
    }
    return Loads(
        seconds=seconds,
        placement=random.integers(draw(st.integers(1, pes)), size=chares),
        pes=pes,
        **{field: value for field, value in optional.items() if draw(st.booleans())},
    )


def run(name, loads):
    return place(strategy_named(name), loads)


def peak(loads, placement):
    return predicted_times(loads, placement).max()


def imbalance(loads, placement):
    return peak(loads, placement) / np.average(predicted_times(loads, placement), weights=loads.speeds) - 1


@pytest.mark.parametrize("name", names.DESCRIPTIONS)
def test_the_answer_is_valid_repeatable_and_silent(name, capfd):
    @quickly
    @given(any_loads())
    def check(loads):
        placement = run(name, loads)
        assert set(placement.tolist()) <= set(range(loads.pes))
        assert np.array_equal(placement[~loads.movable], loads.placement[~loads.movable])
        assert np.array_equal(placement, run(name, loads))

    check()
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["GreedyRefineLB", "RefineLB", "HierarchicalLB"])
@quickly
@given(any_loads())
def test_refining_never_makes_things_worse(name, loads):
    assert peak(loads, run(name, loads)) <= peak(loads, loads.placement) * (1 + 1e-9)


@pytest.mark.parametrize("name", ["GreedyLB", "GreedyRefineLB", "RefineLB", "MetisLB"])
@quickly
@given(any_loads())
def test_no_pe_ends_more_than_one_chare_above_the_mean(name, loads):
    loads = dataclasses.replace(loads, movable=True, background=0, speeds=1)
    heaviest = loads.seconds.max(initial=0)
    bound = 1.06 * max(loads.seconds.sum() / loads.pes, heaviest) + heaviest
    assert peak(loads, run(name, loads)) <= bound


@quickly
@given(any_loads())
def test_refine_takes_only_from_overloaded_pes(loads):
    times = predicted_times(loads, loads.placement)
    sources = loads.placement[run("RefineLB", loads) != loads.placement]
    assert (times[sources] > np.average(times, weights=loads.speeds)).all()


@quickly
@given(any_loads())
def test_the_default_moves_only_when_it_pays(loads):
    placement = run("AutoLB", loads)
    assert HORIZON * (peak(loads, loads.placement) - peak(loads, placement)) >= pause_seconds(loads, placement)


def shape(name, chares=6400, pes=32):
    random = np.random.default_rng(1)
    blocks, seconds = np.arange(chares) * pes // chares, random.uniform(0.05, 0.15, chares)
    speeds = random.uniform(0.3, 1, pes)
    fields = {
        "heavy tail": {"seconds": np.minimum(random.pareto(1.2, chares), 300)},
        "one PE": {"placement": 0},
        "half": {"placement": blocks // 2},
        "pinned": {"movable": random.random(chares) < 0.7, "background": random.uniform(0, 10, pes)},
        "slow": {"seconds": seconds / speeds[blocks], "speeds": speeds},
    }[name]
    return Loads(**{"seconds": seconds, "placement": blocks, "hosts": np.arange(pes) % 3, **fields})


@pytest.mark.parametrize("name", [*BALANCING, "RefineLB"])
@pytest.mark.parametrize("kind", ["heavy tail", "one PE", "half", "pinned", "slow"])
def test_fine_chares_are_balanced(name, kind):
    loads = shape(kind)
    assert imbalance(loads, loads.placement) > 0.15
    assert imbalance(loads, run(name, loads)) <= 0.0201


@pytest.mark.parametrize("name", [name for name in [*BALANCING, "RefineLB"] if name != "GreedyLB"])
def test_a_balanced_chain_is_left_alone(name):
    loads = Loads(seconds=np.ones(64), placement=np.arange(64) // 8, hosts=np.arange(8) // 4)
    assert np.array_equal(run(name, loads), loads.placement)


def test_two_heavy_chares_are_parted_though_no_pe_has_room():
    seconds = [60, 60] + [1] * 180
    loads = Loads(seconds=seconds, placement=[0, 0] + [1] * 90 + [2] * 90, pes=3)
    assert peak(loads, run("GreedyRefineLB", loads)) <= 101


def test_greedy_deals_the_heaviest_first():
    assert run("GreedyLB", Loads(seconds=[1, 5, 3, 4], placement=1, pes=2)).tolist() == [0, 0, 1, 1]


def test_rotate_and_dummy():
    loads = Loads(seconds=[1, 1, 1], placement=[0, 2, 1], pes=3, movable=[True, True, False])
    assert run("RotateLB", loads).tolist() == [1, 0, 1]
    assert run("DummyLB", loads).tolist() == [0, 2, 1]


def test_random_placement_is_even_and_new_each_round():
    first, second = (run("RandCentLB", Loads(seconds=np.ones(4000), placement=0, pes=4, round=n)) for n in (0, 1))
    assert np.bincount(first, minlength=4).min() > 900
    assert np.mean(first != second) > 0.7


@pytest.mark.parametrize("name", ["AutoLB", "GreedyRefineLB", "RefineLB", "HierarchicalLB"])
def test_chares_stay_on_a_host_that_has_room(name):
    hosts = np.array([0, 1, 2, 2, 1, 0])
    loads = Loads(seconds=np.ones(60), placement=np.arange(60) // 20, hosts=hosts)
    placement = run(name, loads)
    assert np.bincount(placement).tolist() == [10] * 6
    assert np.array_equal(hosts[placement], hosts[loads.placement])


def test_metis_cuts_a_shuffled_grid_into_tiles_and_then_leaves_it():
    grid = np.random.default_rng(0).permutation(1024).reshape(32, 32)
    source, target = np.append(grid[:-1], grid[:, :-1]), np.append(grid[1:], grid[:, 1:])
    loads = Loads(seconds=np.ones(1024), placement=np.arange(1024) // 256, pes=4, traffic=(source, target, 8))
    placement = run("MetisLB", loads)
    assert imbalance(loads, placement) <= 0.02
    assert np.count_nonzero(placement[source] != placement[target]) < 1.5 * 64
    assert np.array_equal(run("MetisLB", dataclasses.replace(loads, placement=placement)), placement)
