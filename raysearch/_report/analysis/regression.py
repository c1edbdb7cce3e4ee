"""A Gaussian process that predicts how trials rank from some of their parameters.

Only ranks are used, as normal scores, so that the metric's scale and its outliers do not matter.
The mean and the variance are integrated out, and so is the share of noise, over a grid. Equation
numbers are those of Rasmussen and Williams, Gaussian Processes for Machine Learning.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from ..._space.params.tree import Range
from ..data import Leaf
from .scales import is_number, ordered_options, to_share

Lengths = Mapping[Leaf, float]
"""The parameters that a model uses, each with its length scale as a share of its range."""

_NOISES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0])
"""The variance of the noise, relative to that of the process."""
_LEAST_SEEN, _SHUFFLES, _DRAWS = 5, 8, 1000
_FURTHEST_OUTSIDE = 0.3


class Regression:
    """A Gaussian process fitted to the trials' ranks.

    `outcomes` holds a number for each of the `points`, and lower is better.
    """

    def __init__(
        self,
        leaves: Sequence[Leaf],
        points: Sequence[Mapping[Leaf, Any]],
        outcomes: Sequence[float],
    ) -> None:
        self.y = _normal_scores(np.array(outcomes))
        self._columns: dict[Leaf, np.ndarray] = {}
        rng = np.random.default_rng(0)
        for leaf in leaves:
            seen = [point[leaf] for point in points if leaf in point]
            if len(seen) >= _LEAST_SEEN and len(set(map(repr, seen))) > 1:
                # A trial of another branch borrows a value at random, so absence tells nothing.
                values = [point.get(leaf, seen[rng.integers(len(seen))]) for point in points]
                self._columns[leaf] = _encode(leaf, values)
        self.leaves = list(self._columns)
        """The parameters that vary among the points."""
        self._distances = {leaf: _squared_distances(x, x) for leaf, x in self._columns.items()}
        self._known: dict[frozenset[tuple[Leaf, float]], np.ndarray] = {}

    def log_evidence(self, lengths: Lengths) -> float:
        """Return the log of the marginal likelihood, up to a constant that all models share."""
        return log_mean_exp(self._log_evidence_by_noise(lengths))

    def explained(self, lengths: Lengths) -> float:
        """Return the share of the variance predicted when each trial is left out in turn (5.12)."""
        inverse = self._inverse(lengths)
        errors = inverse @ self.y / np.diag(inverse)
        return max(0.0, float(1 - np.square(errors).mean() / self.y.var()))

    def sensitivity(self, lengths: Lengths, leaf: Leaf) -> float:
        """Return the mean squared change in the predictions when a parameter is shuffled."""
        weights, rng = self._inverse(lengths) @ self.y, np.random.default_rng(0)
        fitted, changes = self._kernel(lengths) @ weights, []
        for _ in range(_SHUFFLES):
            shuffled = {leaf: self._distances[leaf][rng.permutation(len(self.y))]}
            changes.append(_matern(self._distances | shuffled, lengths) @ weights - fitted)
        return float(np.square(changes).mean())

    def draw_along(
        self, lengths: Lengths, leaf: Leaf, values: Sequence[Any], others: Mapping[Leaf, Any]
    ) -> np.ndarray:
        """Draw plausible outcomes, a row a draw, for each value of one parameter (2.19).

        The other parameters are held at `others`.
        """
        used = {each: length for each, length in lengths.items() if each is leaf or each in others}
        columns = {
            each: _encode(each, values if each is leaf else [others[each]] * len(values))
            for each in used
        }
        to_trials = _matern(
            {each: _squared_distances(x, self._columns[each]) for each, x in columns.items()}, used
        )
        among = _matern({each: _squared_distances(x, x) for each, x in columns.items()}, used)
        inverse = self._inverse(used)
        variance = self.y @ inverse @ self.y / len(self.y)
        covariance = variance * (among - to_trials @ inverse @ to_trials.T)
        return np.random.default_rng(0).multivariate_normal(
            to_trials @ inverse @ self.y, covariance, _DRAWS, check_valid="ignore", method="eigh"
        )

    def _kernel(self, lengths: Lengths) -> np.ndarray:
        return _matern(self._distances, lengths) if lengths else np.zeros((len(self.y),) * 2)

    def _inverse(self, lengths: Lengths) -> np.ndarray:
        noise = _NOISES[self._log_evidence_by_noise(lengths).argmax()]
        return np.linalg.inv(self._kernel(lengths) + noise * np.eye(len(self.y)))

    def _log_evidence_by_noise(self, lengths: Lengths) -> np.ndarray:
        if (key := frozenset(lengths.items())) not in self._known:
            eigenvalues, vectors = np.linalg.eigh(self._kernel(lengths))
            precisions = 1 / (np.maximum(eigenvalues, 0) + _NOISES[:, None])
            y, ones = self.y @ vectors, vectors.sum(0)
            of_mean = precisions @ ones**2
            residual = precisions @ y**2 - (precisions @ (ones * y)) ** 2 / of_mean
            volume = np.log(precisions).sum(1) - np.log(of_mean)
            self._known[key] = (volume - (len(y) - 1) * np.log(residual)) / 2
        return self._known[key]


def log_mean_exp(values: Sequence[float] | np.ndarray) -> float:
    return float(np.logaddexp.reduce(values)) - math.log(len(values))


def _normal_scores(outcomes: np.ndarray) -> np.ndarray:
    order = np.sort(outcomes)
    ranks = np.searchsorted(order, outcomes, "left") + np.searchsorted(order, outcomes, "right")
    return np.array([NormalDist().inv_cdf(rank / (2 * len(order))) for rank in ranks])


def _encode(leaf: Leaf, values: Sequence[Any]) -> np.ndarray:
    """Give each value coordinates. The ends of a range, or two options, lie about 1 apart."""
    if isinstance(leaf, Range):
        rows = [[to_share(leaf, v), 0] if is_number(leaf, v) else [0, 0.5] for v in values]
        return np.clip(rows, -_FURTHEST_OUTSIDE, 1 + _FURTHEST_OUTSIDE)
    if options := ordered_options(leaf):
        shares = np.linspace(0, 1, len(options))
        numbers = [value if type(value) in (int, float) else options[0] for value in values]
        return np.interp(numbers, options, shares)[:, None]
    return np.array([[value == option for option in leaf.values] for value in values]) / 2


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.square(a[:, None] - b).sum(2)


def _matern(distances: Mapping[Leaf, np.ndarray], lengths: Lengths) -> np.ndarray:
    """Return the Matern 5/2 kernel (4.17)."""
    r = np.sqrt(5 * sum(distances[leaf] / length**2 for leaf, length in lengths.items()))
    return (1 + r + r * r / 3) * np.exp(-r)
