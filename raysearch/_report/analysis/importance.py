"""Finds the parameters that the trials show to matter.

A parameter's evidence is a Bayes factor: how much likelier the trials' ranking is if it has an
effect than if it has none, given the others that matter. A sampler crowds its trials around lucky
ones, which fools cross-validation and shuffling tests. A ratio of likelihoods does not depend on
how the points were chosen, or on how often a running study is looked at.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from ..data import Leaf
from .regression import Lengths, Regression, log_mean_exp

LEAST_TRIALS = 10

_MOST_TRIALS = 200
_LENGTHS = (4.0, 1.5, 0.6)
_MOST_PASSES = 3
_ODDS = 8
"""A parameter needs this Bayes factor, times the number searched over the number that matter."""


@dataclass(frozen=True)
class Importance:
    """The parameters that decide the trials' ranking, and the model that shows it."""

    shares: dict[Leaf, float]
    """The share of the ranking that each parameter with evidence explains, largest first."""
    log_factors: dict[Leaf, float]
    """The log of the Bayes factor of every parameter that varied."""
    model: Regression
    lengths: Lengths

    @property
    def explained(self) -> float:
        return sum(self.shares.values())


def measure_importance(
    leaves: Sequence[Leaf], points: Sequence[Mapping[Leaf, Any]], outcomes: Sequence[float]
) -> Importance | None:
    """Return the parameters that decide `outcomes`, or None if the trials show none."""
    order = sorted(range(len(points)), key=lambda index: outcomes[index])
    rows = order[:: math.ceil(len(order) / _MOST_TRIALS) or 1]
    if len(rows) < LEAST_TRIALS or len({outcomes[row] for row in rows}) < 2:
        return None
    model = Regression(leaves, [points[row] for row in rows], [outcomes[row] for row in rows])
    with threadpool_limits(1):  # the matrices are small, and training may need the cores
        lengths = _with_evidence(model, _fit(model))
        if not lengths or not (explained := model.explained(lengths)):
            return None
        effects = {leaf: model.sensitivity(lengths, leaf) for leaf in lengths}
        factors = {leaf: _log_factor(model, lengths, leaf) for leaf in model.leaves}
    ordered = sorted(effects, key=lambda leaf: -effects[leaf])
    shares = {leaf: explained * effects[leaf] / sum(effects.values()) for leaf in ordered}
    return Importance(shares, factors, model, lengths)


def trials_needed(parameters: int, share: float) -> int:
    """Estimate how many trials show a parameter that decides `share` of the ranking.

    Each trial adds about -log(1 - share) / 2 to the log of the factor, and learning the effect's
    shape costs about 4.
    """
    trials = 2 * (math.log(_ODDS * max(1, parameters)) + 4) / -math.log(1 - share)
    return 10 * math.ceil(trials / 10)


def _fit(model: Regression) -> dict[Leaf, float]:
    """Climb to the likeliest model, one parameter at a time and the most promising first."""
    lengths: dict[Leaf, float] = {}
    leaves = sorted(model.leaves, key=lambda leaf: -_log_factor(model, {}, leaf))
    for _ in range(_MOST_PASSES):
        before = lengths
        for leaf in leaves:
            others = _without(lengths, leaf)
            candidates = [others, *(others | {leaf: length} for length in _LENGTHS)]
            lengths = max(candidates, key=model.log_evidence)
        if lengths == before:
            break
    return lengths


def _with_evidence(model: Regression, lengths: dict[Leaf, float]) -> dict[Leaf, float]:
    """Drop the weakest parameter until each that is left has enough evidence."""
    while lengths:
        factors = {leaf: _log_factor(model, lengths, leaf) for leaf in lengths}
        weakest = min(factors, key=lambda leaf: factors[leaf])
        if factors[weakest] >= math.log(_ODDS * len(model.leaves) / len(lengths)):
            break
        lengths = _without(lengths, weakest)
    return lengths


def _log_factor(model: Regression, lengths: Lengths, leaf: Leaf) -> float:
    others = _without(lengths, leaf)
    with_it = [model.log_evidence(others | {leaf: length}) for length in _LENGTHS]
    return log_mean_exp(with_it) - model.log_evidence(others)


def _without(lengths: Lengths, leaf: Leaf) -> dict[Leaf, float]:
    return {other: length for other, length in lengths.items() if other is not leaf}
