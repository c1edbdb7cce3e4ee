"""Problems of error against cost, with learning curves and a known front, for pareto.py.

Every parameter lies in [0, 1]. Both objectives are minimised, and end in [0, 1] on the front. As in
training, a costly model learns more slowly, so its early scores mislead, and every score is noisy.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

STEPS = 10
REFERENCE = 1.1


@dataclass(frozen=True)
class Problem:
    dimensions: int
    final: Callable[[np.ndarray], tuple[float, float]]
    """The error and the cost that a point ends with, before noise."""
    front: Callable[[np.ndarray], np.ndarray]
    """The least error at each cost."""
    pace: Callable[[np.ndarray], float]
    """The steps in which a point's error comes e times closer to its end."""
    noise: float
    limit: float
    """The most cost that the constraint allows."""

    def curve(self, x: np.ndarray, seed: int) -> list[float]:
        """Return the error at each step."""
        error, steps = self.final(x)[0], np.arange(1, STEPS + 1)
        left = np.exp(-steps / self.pace(x)) - math.exp(-STEPS / self.pace(x))
        rng = np.random.default_rng([seed, zlib.crc32(x.tobytes())])
        return (error + 1.5 * left + self.noise * rng.normal(size=STEPS)).tolist()

    def share_of_front(self, points: list[np.ndarray]) -> float:
        """Return the hypervolume of these points' true values, as a percentage of the front's."""
        costs = np.linspace(0, 1, 2001)
        whole = hypervolume(list(zip(self.front(costs), costs, strict=True)))
        return 100 * hypervolume([self.final(x) for x in points]) / whole


def hypervolume(points: list[tuple[float, float]]) -> float:
    volume, ceiling = 0.0, REFERENCE
    for first, second in sorted(points):
        if first < REFERENCE and second < ceiling:
            volume, ceiling = volume + (REFERENCE - first) * (ceiling - second), second
    return volume


def _sized(x: np.ndarray) -> tuple[float, float]:
    """Width and depth set the cost. The best rate falls with size, and one parameter is idle."""
    width, depth, rate, decay, _ = x
    cost = (width + depth) / 2
    mistuned = 2.5 * (rate - 0.7 + 0.3 * cost) ** 2 + 0.6 * (decay - 0.3) ** 2
    return (1 - cost) ** 2 + 0.4 * (width - depth) ** 2 + mistuned, cost


def _zdt(shape: Callable[[float], float]) -> Callable[[np.ndarray], tuple[float, float]]:
    """Make ZDT1 or ZDT2 (Zitzler et al., 2000), with the optimum moved off the bounds."""

    def final(x: np.ndarray) -> tuple[float, float]:
        g = 1 + 1.5 * np.abs(x[1:] - np.linspace(0.15, 0.8, len(x) - 1)).mean()
        return g * shape(x[0] / g), x[0]

    return final


PROBLEMS = {
    "sized": Problem(
        dimensions=5,
        final=_sized,
        front=lambda cost: (1 - cost) ** 2,
        pace=lambda x: 1 + (x[0] + x[1]) / 2 + (1 - x[2]),
        noise=0.01,
        limit=0.35,
    ),
    "zdt1": Problem(
        dimensions=6,
        final=_zdt(lambda ratio: 1 - math.sqrt(ratio)),
        front=lambda cost: 1 - np.sqrt(cost),
        pace=lambda x: 1 + 1.5 * x[0] + x[1],
        noise=0.02,
        limit=0.25,
    ),
    "zdt2": Problem(
        dimensions=4,
        final=_zdt(lambda ratio: 1 - ratio**2),
        front=lambda cost: 1 - cost**2,
        pace=lambda x: 1 + 1.5 * x[0] + x[1],
        noise=0.02,
        limit=0.7,
    ),
}
