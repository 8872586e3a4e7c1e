"""The default strategy: move chares only when that will pay."""

from charmlike.lb.classic import greedy
from charmlike.lb.loads import Integers, Loads, pause_seconds, predicted_times

HORIZON = 8  # The rounds for which a gain is assumed to last.


def auto(loads: Loads) -> Integers:
    plan = greedy(loads)
    before = predicted_times(loads, loads.placement).max()
    gain = before - predicted_times(loads, plan).max()
    return plan if gain > 0.1 * before and HORIZON * gain > pause_seconds(loads, plan) else loads.placement
