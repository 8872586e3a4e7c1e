"""The default strategy over many rounds of simulated programs with noisy clocks."""

import numpy as np
import pytest

from charmlike.lb import Loads, place, strategy_named
from charmlike.lb.auto import HORIZON

SIZES = [(64, 2), (64, 8), (64, 6), (16, 16), (1000, 4), (4096, 256)]
ROUND_SECONDS = [1e-4, 1e-2, 120.0]


def simulate(work_at, placement, pes, rounds, *, spikes=0.2, pe_noise=0.0, seed=0):
    """Each round's moves, and its true time over the ideal. Moves are free, so only the noise rules hold them back."""
    random, history, moves, slowdowns = np.random.default_rng(seed), None, [], []
    for number in range(rounds):
        work = work_at(number)
        slowdowns.append(np.bincount(placement, work).max() / (work.sum() / pes))
        seconds = work * random.normal(1, 0.03, len(work)) * random.normal(1, pe_noise, pes)[placement]
        if random.random() < spikes:
            seconds[random.integers(len(work))] += random.uniform(1e-3, 8e-3)
        new = place(strategy_named(), Loads(seconds=seconds, placement=placement, pes=pes, history=history))
        moves.append(np.count_nonzero(new != placement))
        placement, history = new, seconds
    return np.array(moves), np.array(slowdowns)


def blocks(chares, pes):
    return np.arange(chares) * pes // chares


@pytest.mark.parametrize("length", ROUND_SECONDS)
@pytest.mark.parametrize(("chares", "pes"), SIZES)
@pytest.mark.parametrize("spread", [0, 0.8])
def test_a_balanced_program_has_next_to_no_moves(chares, pes, length, spread):
    work = np.random.default_rng(0).uniform(1 - spread, 1 + spread, chares) * length * pes / chares
    start = place(strategy_named("GreedyRefineLB"), Loads(seconds=work, placement=blocks(chares, pes), pes=pes))
    moves, _ = simulate(lambda _: work, start, pes, 200, pe_noise=0.02)
    assert np.count_nonzero(moves) <= 4
    assert moves.mean() < 0.002 * chares


@pytest.mark.parametrize("length", ROUND_SECONDS)
@pytest.mark.parametrize(("chares", "pes"), SIZES)
def test_a_spike_in_the_first_round_moves_nothing(chares, pes, length):
    work = np.full(chares, length * pes / chares)
    for seed in range(10):
        assert not simulate(lambda _: work, blocks(chares, pes), pes, 3, spikes=0.7, seed=seed)[0].any()


@pytest.mark.parametrize("length", ROUND_SECONDS)
@pytest.mark.parametrize(("chares", "pes"), [size for size in SIZES if size != (64, 6)])
@pytest.mark.parametrize("spikes", [0, 1])
def test_work_on_half_the_pes_is_mended_at_once(chares, pes, length, spikes):
    work = np.full(chares, length * pes / chares)
    for seed in range(5):
        moves, slowdowns = simulate(lambda _: work, blocks(chares, pes // 2), pes, 2, spikes=spikes, seed=seed)
        assert slowdowns[1] <= 1.02
        assert moves[0] <= 0.6 * chares


@pytest.mark.parametrize("length", ROUND_SECONDS)
@pytest.mark.parametrize(("chares", "pes"), [(64, 2), (256, 8), (4096, 64)])
def test_a_drifting_hot_spot_is_followed(chares, pes, length):
    def work_at(number):
        heat = 1 + 9 * np.exp(-(((np.linspace(0, 1, chares) - 0.2 - 0.006 * number) / 0.1) ** 2))
        return heat * length * pes / heat.sum()

    moves, slowdowns = simulate(work_at, blocks(chares, pes), pes, 100)
    assert slowdowns[0] > 1.5
    # Compared with a balancer that knows exact loads and always moves; noise costs a second round at times.
    placement, lagging = blocks(chares, pes), []
    for number in range(99):
        placement = place(
            strategy_named("GreedyRefineLB"), Loads(seconds=work_at(number), placement=placement, pes=pes)
        )
        lagging.append(np.bincount(placement, work_at(number + 1)).max() / length)
    assert slowdowns[1:].mean() < np.mean(lagging) + 0.07
    assert moves[1:].mean() < 0.05 * chares


def test_one_chare_that_stays_heavy_is_believed_the_second_time():
    work = np.full(64, 1e-4)
    heavy = np.where(np.arange(64) == 5, 2e-3, work)
    moves, slowdowns = simulate(lambda number: heavy if number >= 3 else work, blocks(64, 2), 2, 6, spikes=0)
    assert np.flatnonzero(moves).tolist() == [4]
    assert slowdowns[5] < 1.02


def test_one_pe_among_many_that_stays_a_little_slower_is_relieved():
    work = np.where(np.arange(6400) < 100, 1.12, 1.0)
    moves, slowdowns = simulate(lambda _: work, blocks(6400, 64), 64, 3)
    assert slowdowns[2] < 1.03
    assert moves.sum() < 64


@pytest.mark.parametrize("cost", ["move_seconds", "round_seconds"])
def test_a_gain_must_repay_its_cost_within_the_horizon(cost):
    def moves(seconds):
        return place(strategy_named(), Loads(seconds=[1, 1], placement=0, pes=2, **{cost: seconds})).sum()

    assert moves(0.95 * HORIZON) == 1
    assert moves(1.05 * HORIZON) == 0


def test_chares_that_are_dear_to_move_stay_and_others_go():
    loads = Loads(seconds=np.ones(8), placement=0, pes=2, move_seconds=[100, 0] * 4)
    assert place(strategy_named(), loads).tolist() == [0, 1] * 4


@pytest.mark.parametrize("counts", [(30, 10), (10, 30), (40, 0, 40, 0), (80, 0, 0, 0)])
def test_neighbours_stay_together(counts):
    start = np.repeat(np.arange(len(counts)), counts)
    placement = place(strategy_named(), Loads(seconds=np.ones(len(start)), placement=start, pes=len(counts)))
    assert np.bincount(placement).tolist() == [20] * len(counts)
    assert np.count_nonzero(np.diff(placement)) == len(counts) - 1
