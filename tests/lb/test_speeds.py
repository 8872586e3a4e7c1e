"""Judging the speed of PEs from the times of chares that move."""

import numpy as np
import pytest

from charmlike.lb import Loads, place, strategy_named
from charmlike.lb.speeds import revised_speeds

BEFORE = np.repeat([0, 1], 10)
AFTER = np.repeat([0, 1], [15, 5])


def revised(seconds_before, seconds_after, after=AFTER, speeds=(1.0, 1.0)):
    earlier = Loads(seconds=np.broadcast_to(seconds_before, 20), placement=BEFORE, speeds=speeds)
    return revised_speeds(earlier, after, np.broadcast_to(seconds_after, 20)).tolist()


@pytest.mark.parametrize("longer", [1, 0.2, 7])
def test_chares_that_speed_up_show_that_their_old_pe_is_slow(longer):
    assert revised(0.01 * (1 + 2 * BEFORE), longer * 0.01 * (1 + 2 * AFTER)) == pytest.approx([1, 1 / 3])


def test_a_right_estimate_stands_and_a_pe_that_recovers_is_forgiven():
    assert revised(0.01 * (1 + BEFORE), 0.01 * (1 + AFTER), speeds=[1, 0.5]) == pytest.approx([1, 0.5])
    assert revised(0.01, 0.01, speeds=[1, 0.5]) == pytest.approx([1, 1])


def test_weak_evidence_changes_nothing():
    slow_before, two_moved = 0.01 * (1 + 2 * BEFORE), np.repeat([0, 1], [12, 8])
    assert revised(slow_before, 0.01, after=BEFORE) == [1, 1]
    assert revised(slow_before, 0.01 * (1 + 2 * two_moved), after=two_moved) == [1, 1]
    assert revised(0.01 * (1 + 0.1 * BEFORE), 0.01 * (1 + 0.1 * AFTER)) == [1, 1]
    assert revised(1e-6 * (1 + 2 * BEFORE), 1e-6 * (1 + 2 * AFTER)) == [1, 1]
    assert revised(0.0, 0.0) == [1, 1]
    disagreeing = np.full(20, 0.01)
    disagreeing[10:15] = 0.001, 0.001, 0.001, 0.01, 0.05
    assert revised(0.01, disagreeing) == [1, 1]


def test_no_pe_is_written_off():
    assert revised(0.01 * (1 + 999 * BEFORE), 0.01 * (1 + 999 * AFTER))[1] == 0.05


def play(true_speeds, work_of_round, rounds):
    """Balance with the default strategy. Returns the estimated speeds, and the last round's time over the ideal."""
    pes = len(true_speeds)
    placement = np.arange(len(work_of_round(0))) * pes // len(work_of_round(0))
    loads = None
    for number in range(rounds):
        seconds = work_of_round(number) / true_speeds[placement]
        speeds = np.ones(pes) if loads is None else revised_speeds(loads, placement, seconds)
        history = None if loads is None else loads.seconds
        loads = Loads(seconds=seconds, placement=placement, speeds=speeds, history=history, round=number)
        placement = place(strategy_named("AutoLB"), loads)
    return speeds, np.bincount(loads.placement, seconds).max() * true_speeds.sum() / (
        loads.seconds * true_speeds[loads.placement]
    ).sum()


@pytest.mark.parametrize("true_speeds", [[1, 0.4], [1, 1, 0.5, 1, 1, 1, 0.25, 1], [1] * 8 + [0.5] * 8])
def test_rounds_converge_on_unequal_pes(true_speeds):
    random = np.random.default_rng(1)
    work = random.uniform(0.005, 0.015, 40 * len(true_speeds))
    _, ratio = play(np.array(true_speeds, float), lambda _: work * random.normal(1, 0.02, len(work)), 8)
    assert ratio < 1.08


@pytest.mark.parametrize("drift", [0.005, 0.02, 0.1])
def test_a_drifting_hot_spot_is_not_taken_for_a_slow_pe(drift):
    where = np.linspace(0, 1, 128, endpoint=False)

    def work(number):
        return 0.001 + 0.02 * np.exp(-((((where - drift * number + 0.3) % 1 - 0.5) / 0.08) ** 2))

    assert min(play(np.ones(4), work, rounds)[0].min() for rounds in range(2, 20)) > 0.75
