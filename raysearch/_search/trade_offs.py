"""Ranks the trials of a study with several objectives or with constraints.

Each rung is put in one order: trials that should meet the constraints by non-dominated sorting,
then the others by how far they miss. Successive halving takes a trial's place in it as its loss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .pareto import fronts, pareto_order
from .samplers.evidence import Outcome, quantiles
from .samplers.surrogate import predict_metric

_MODEL_POINTS = 64


@dataclass(frozen=True)
class Scores:
    """What is known of one trial."""

    by_rung: tuple[tuple[float, ...], ...]
    """At each rung reached: the loss of each objective, then the excess over each limit.

    NaN stands for a metric that it has not reported yet.
    """
    feasible: bool | None
    """Whether it meets the constraints, once it is complete."""


class TradeOffs:
    """`features` gives the parameters of some trials as the rows of a matrix, for a model."""

    def __init__(
        self, rungs: int, objectives: int, features: Callable[[Sequence[int]], np.ndarray]
    ) -> None:
        self._rungs, self._objectives, self._features = rungs, objectives, features
        self._scores: dict[int, Scores] = {}
        self._is_stale = False
        self._ranked: dict[int, tuple[bytes, np.ndarray, np.ndarray]] = {}
        self._forecasts = np.empty((0, 0))
        self.places: dict[int, tuple[float, ...]] = {}
        """Each scored trial's place at the rungs that it has reached, as of the last `rank`."""
        self.leaders: list[set[int]] = [set() for _ in range(rungs)]
        """For each rung, the trials that no other one there beats."""
        self.has_late_metrics = False
        """Whether a metric has been seen to come only after the first rung."""

    def update(self, number: int, scores: Scores) -> None:
        if not scores.by_rung:
            self._is_stale |= self._scores.pop(number, None) is not None
        elif repr(scores) != repr(self._scores.get(number)):  # as text, NaN equals NaN
            self._scores[number], self._is_stale = scores, True

    def rank(self) -> list[int]:
        """Bring `places` up to date, and return the trials whose places have changed."""
        if not self._is_stale:
            return []
        numbers, before, self._is_stale = sorted(self._scores), self.places, False
        places: dict[int, list[float]] = {number: [] for number in numbers}
        self.leaders = [set() for _ in range(self._rungs)]
        if numbers:
            values, depths, violations = self._estimate(numbers)
            for level in range(depths.max()):
                rows = np.flatnonzero(depths > level)
                losses = values[rows, level, : self._objectives]
                promoted = depths[rows] > level + 1
                order, leading = self._order(level, losses, violations[rows], promoted)
                for place, row in enumerate(rows[order].tolist()):
                    places[numbers[row]].append(place)
                self.leaders[level] = {numbers[row] for row in rows[leading].tolist()}
        self.places = {number: tuple(each) for number, each in places.items()}
        return [n for n in before | self.places if before.get(n) != self.places.get(n)]

    def outcomes(self) -> dict[int, Outcome]:
        """Return what the sampler learns of each scored trial, as of the last `rank`."""
        overall = quantiles([dict(enumerate(places)) for places in self.places.values()])
        count = self._objectives
        return {
            number: Outcome(place, row[:count], row[count:])
            for number, place, row in zip(self.places, overall, self._forecasts, strict=False)
        }

    def _estimate(self, numbers: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the values [trial, rung, column], the rungs reached, and the likely violations."""
        scores = [self._scores[number] for number in numbers]
        depths = np.array([len(each.by_rung) for each in scores])
        values = np.full((len(scores), self._rungs, len(scores[0].by_rung[0])), np.nan)
        for row, each in enumerate(scores):
            values[row, : depths[row]] = each.by_rung
        self._forecasts = _forecast(values, depths)
        expected = self._forecasts.copy()
        for column in np.flatnonzero(np.isnan(expected).any(0)).tolist():
            expected[:, column] = self._fill_in(numbers, column)
            self.has_late_metrics = True
        values = np.where(np.isnan(values), expected[:, None], values)
        violations = np.maximum(expected[:, self._objectives :], 0).sum(1)
        for row, each in enumerate(scores):
            if each.feasible is not None:
                violations[row] = 0 if each.feasible else max(violations[row], 1e-12)
        return values, depths, violations

    def _fill_in(self, numbers: list[int], column: int) -> np.ndarray:
        """Predict a metric for the trials that have yet to report it, from those that have.

        Where the model is unsure, they get the benefit of the doubt.
        """
        values = self._forecasts[:, column]
        known = np.flatnonzero(np.isfinite(values))[-_MODEL_POINTS:]
        guesses = np.zeros(len(values))
        if len(known) > 1 and np.ptp(values[known]) > 0:
            features = self._features(numbers)
            mean, spread = predict_metric(features[known], values[known], features)
            guesses = mean - spread
        elif len(known) and column < self._objectives:
            guesses += values[known[0]]
        return np.where(np.isnan(values), guesses, values)

    def _order(
        self, level: int, losses: np.ndarray, violations: np.ndarray, promoted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of a rung from best to worst, and those that lead it."""
        key = losses.tobytes() + violations.tobytes() + promoted.tobytes()
        if level not in self._ranked or self._ranked[level][0] != key:
            order = np.lexsort((losses[:, 0], violations))
            feasible, leading = np.flatnonzero(violations == 0), order[:1]
            if self._objectives > 1 and len(feasible):
                order[: len(feasible)] = feasible[
                    pareto_order(losses[feasible], promoted[feasible])
                ]
                _, first_of_equals = np.unique(losses[feasible], axis=0, return_index=True)
                distinct = feasible[first_of_equals]
                leading = distinct[next(fronts(losses[distinct]))]
            self._ranked[level] = key, order, leading
        return self._ranked[level][1:]


def _forecast(values: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Carry each trial's latest values to full length, by the median change from rung to rung.

    So a limit on accuracy is not held against a trial that has only begun to learn.
    """
    forecasts = values[np.arange(len(values)), depths - 1]
    with np.errstate(invalid="ignore"):  # infinity less infinity
        changes = np.diff(values, axis=1)
    for level, column in np.ndindex(changes.shape[1:]):
        seen = changes[:, level, column]
        if len(seen := seen[np.isfinite(seen)]):
            forecasts[depths <= level + 1, column] += np.median(seen)
    return forecasts
