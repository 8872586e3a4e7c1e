"""The default strategy: move chares only when the gain stands out from the noise and repays the cost."""

from math import log, sqrt

from charmlike.lb.board import Board
from charmlike.lb.loads import Integers, Loads, pause_seconds
from charmlike.lb.noise import Readings
from charmlike.lb.refining import TOLERANCE, rebalance

HORIZON = 8  # The rounds for which a gain is assumed to last.
NOISE = 0.035  # The share by which an unchanged time may ordinarily differ from round to round.
LEAST_GAIN = 0.015


def auto(loads: Loads) -> Integers:
    readings = Readings(loads)
    lasting, sudden = _margins(loads, readings)

    # Most rounds end in this first half: not even a perfect placement would be worth having.
    now = Board(loads, readings.now, loads.movable)
    peak = now.peak()
    if peak - now.floor <= max(lasting * peak, loads.round_seconds / HORIZON):
        return loads.placement
    before = now if readings.before is readings.now else Board(loads, readings.before, loads.movable)
    peak_before = before.peak()
    if peak - now.floor <= sudden * peak and peak_before - before.floor <= lasting * peak_before:
        return loads.placement

    expected, tolerance = readings.expected, min(max(TOLERANCE, lasting / 2), 1.5 * TOLERANCE)
    if peak - now.floor <= sudden * peak and before is not now and readings.complete and not readings.drifting:
        # A plan that levels the noise too leaves a real imbalance for later rounds to chase. So a small, steady
        # imbalance is planned from both rounds, and only as closely as they are known.
        expected, tolerance = (readings.now + readings.before) / 2, max(TOLERANCE, 0.75 * lasting)
    worth_moving = loads.movable & (HORIZON * loads.seconds > loads.move_seconds)
    plan = rebalance(Board(loads, expected, worth_moving), tolerance)
    now.adopt(plan)
    before.adopt(plan)
    gain = peak - now.peak()
    # Noise seldom slows the same PEs twice running, so the round before can vouch for a small gain.
    real = gain > sudden * peak or (gain > lasting * peak and peak_before - before.peak() > lasting * peak_before)
    return plan if real and HORIZON * gain > pause_seconds(loads, plan) else loads.placement


auto.least_gain = 1 / HORIZON  # type: ignore[attr-defined]


def _margins(loads: Loads, readings: Readings) -> tuple[float, float]:
    """The share of a round that a plan must gain in both rounds, and the share that is enough in this one alone."""
    # The slowest of many PEs is about sqrt(2 ln PEs) standard deviations above the mean by chance.
    deviations = sqrt(2 * log(loads.pes)) + 1.5
    lasting, sudden = max(LEAST_GAIN, min(readings.jitter, NOISE)), NOISE * deviations
    if not readings.complete:
        return max(lasting, sudden * min(1.0, sqrt(loads.pes / max(len(loads.seconds), 1)))), sudden
    if readings.drifting:
        return lasting, max(lasting, sudden / 3)
    # On a restless machine the margins widen, but never so far as to hide a gross imbalance.
    measured = min(readings.unrest, 2 * NOISE) * deviations
    return max(lasting, measured / 2), max(sudden, measured)
