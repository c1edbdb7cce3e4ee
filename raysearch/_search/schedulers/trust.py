"""Learns from a study's own rungs how far early scores can be trusted."""

import math
from collections.abc import Sequence

import numpy as np

COMPARED = 24
"""How many of the best trials of each later rung are compared with their earlier places."""

_USUAL_REVERSALS, _WEIGHT_OF_USUAL = 0.25, 5
_LEAST_SHARE = 0.25
_STALLED_GAIN, _CLOSE_BEHIND = 0.04, 0.4


def promoted_share(later: Sequence[np.ndarray], trainings: float) -> float:
    """Return the share of a rung's trials to promote. At 1, the rung is not trusted at all.

    `later` has a matrix for each later rung, in which a row is one trial's loss at this rung and at
    that one. The share grows with how often two trials swap places, and a little with the budget.
    Each rung counts twice as much as the one before it.
    """
    rates, weights = [_USUAL_REVERSALS], [_WEIGHT_OF_USUAL]
    for depth, losses in enumerate(later):
        if len(losses) > 1:
            rates.append(_reversals(*losses.T))
            weights.append((len(losses) - 1) * 2**depth)
    factor = 1.6 + math.log2(min(max(trainings, 5), 20) / 5) / 4
    return min(1.0, max(_LEAST_SHARE, factor * float(np.average(rates, weights=weights))))


def has_stalled(leader: Sequence[float], median: float) -> bool:
    """Say whether the first rung's leader has hardly gained since, with the others close behind.

    Such a leader is often a setting that learns nothing, which early on beats those that will. No
    swap of places shows that, since the trials that would overtake it are never promoted.
    """
    first, size = leader[0], abs(leader[0])
    gain = (first - leader[-1]) / (len(leader) - 1)
    return gain < _STALLED_GAIN * size and median - first <= _CLOSE_BEHIND * size


def count_probes(trainings: float) -> float:
    """Return how many trials must reach the last pause before a stalled leader is believed.

    Each costs up to half of a training, so a small budget affords few.
    """
    return min(max(0.4 * trainings, 2), 5)


def _reversals(early: np.ndarray, late: np.ndarray) -> float:
    """Return the share of pairs whose order differs. A tie counts as half."""
    first, second = np.triu_indices(len(early), 1)
    before, after = (
        np.greater(x[first], x[second]).astype(int) - np.less(x[first], x[second])
        for x in (early, late)
    )
    return float((1 - before * after).mean()) / 2
