"""How fast each PE is, judged by what becomes of the times of the chares that move to it or from it."""

import numpy as np

from charmlike.lb.loads import Floats, Integers, Loads

FEWEST_WITNESSES = 3
LEAST_SURPRISE = np.log(1.25)
SHORTEST_TRUSTED = 50e-6
SLOWEST = 0.05


def revised_speeds(earlier: Loads, placement: Integers, seconds: Floats) -> Floats:
    """Given the same chares a round later. A speed changes only if nearly all the chares that moved agree."""
    moved = placement != earlier.placement
    if not moved.any():
        return earlier.speeds
    timed = (seconds > SHORTEST_TRUSTED) & (earlier.seconds > SHORTEST_TRUSTED)
    surprise = np.zeros(len(seconds))
    surprise[timed] = np.log(seconds[timed] * earlier.speeds[placement[timed]] / earlier.work[timed])
    least = LEAST_SURPRISE
    if (timed & ~moved).any():
        surprise -= np.median(surprise[timed & ~moved])  # a round may be longer for everybody
        # Work that drifts changes the times of the chares that stayed, too.
        least = max(least, 2 * np.quantile(np.abs(surprise[timed & ~moved]), 0.9))
    elif timed.any():
        surprise -= surprise[timed].mean()

    # A chare that slowed down says that its new PE is slower, or its old one faster: half of each.
    witnesses = timed & moved
    pes = np.concatenate((placement[witnesses], earlier.placement[witnesses]))
    votes = np.concatenate((-surprise[witnesses], surprise[witnesses]))
    counts = np.bincount(pes, minlength=earlier.pes)
    agreement = np.abs(np.bincount(pes, np.sign(votes) * (np.abs(votes) > least), earlier.pes))
    sure = (counts >= FEWEST_WITNESSES) & (agreement >= 0.9 * counts)
    speeds: Floats = earlier.speeds * np.exp(sure * np.bincount(pes, votes, earlier.pes) / np.maximum(counts, 1) / 2)
    speeds /= speeds.max()
    return speeds.clip(SLOWEST)
