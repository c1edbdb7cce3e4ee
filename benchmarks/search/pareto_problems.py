"""Problems of error against cost, with learning curves and a known front, for pareto.py.

Every parameter lies in [0, 1]. Both objectives are minimised, and their best values are 0. In the
made-up ones, a costly model learns more slowly, so its early scores mislead, and scores are noisy.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from recorded_tasks import read_tasks

STEPS = 10
REFERENCE = 1.1


Final = Callable[[np.ndarray], tuple[float, float]]


@dataclass(frozen=True)
class Problem:
    dimensions: int
    final: Final
    """The error and the cost that a point ends with, before noise."""
    curve: Callable[[np.ndarray, int], list[float]]
    """A point's error at each step, given a seed."""
    front: list[tuple[float, float]]
    """Pairs of error and cost, among which are all those of the true front."""
    limit: float
    """The most cost that the constraint allows."""

    @property
    def least_error_allowed(self) -> float:
        return min(error for error, cost in self.front if cost <= self.limit)

    def share_of_front(self, points: list[np.ndarray]) -> float:
        """Return the hypervolume of these points' true values, as a percentage of the front's."""
        return 100 * hypervolume([self.final(x) for x in points]) / hypervolume(self.front)


@cache
def recorded(path: Path) -> Problem:
    """Read a task of recorded_tasks.py that also holds `cost`, the seconds spent by each point.

    Each objective is scaled so that the best configuration has 0 and the median one 1. The
    constraint allows the cheapest tenth.
    """
    (task,) = read_tasks(path)
    curves = task.curves[:, np.linspace(0, task.steps, STEPS + 1).astype(int)[1:] - 1]
    curves = np.minimum(curves, curves[np.isfinite(curves)].max())
    errors = curves.min(1)
    curves = (curves - errors.min()) / (np.median(errors) - errors.min())
    with np.load(path) as file:
        costs = file["cost"][:, -1].astype(float)
    costs = (costs - costs.min()) / (np.median(costs) - costs.min())
    pairs = list(zip(curves.min(1).tolist(), costs.tolist(), strict=True))

    def nearest(x: np.ndarray) -> int:
        return int(np.square(task.points - x).sum(1).argmin())

    return Problem(
        dimensions=len(task.axes),
        final=lambda x: pairs[nearest(x)],
        curve=lambda x, seed: curves[nearest(x)].tolist(),
        front=pairs,
        limit=float(np.quantile(costs, 0.1)),
    )


def _made_up(
    dimensions: int,
    final: Final,
    front: Callable[[float], float],
    pace: Callable[[np.ndarray], float],
    noise: float,
    limit: float,
) -> Problem:
    """Give a function learning curves, whose distance from their end falls by e in `pace` steps."""

    def curve(x: np.ndarray, seed: int) -> list[float]:
        left = np.exp(-np.arange(1, STEPS + 1) / pace(x)) - math.exp(-STEPS / pace(x))
        rng = np.random.default_rng([seed, zlib.crc32(x.tobytes())])
        return (final(x)[0] + 1.5 * left + noise * rng.normal(size=STEPS)).tolist()

    costs = [index / 2000 for index in range(2001)]
    return Problem(dimensions, final, curve, [(front(cost), cost) for cost in costs], limit)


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


def _zdt(shape: Callable[[float], float]) -> Final:
    """Make a variant of ZDT1 or ZDT2, with a gentler penalty and the optimum off the bounds."""

    def final(x: np.ndarray) -> tuple[float, float]:
        g = 1 + 1.5 * np.abs(x[1:] - np.linspace(0.15, 0.8, len(x) - 1)).mean()
        return g * shape(x[0] / g), x[0]

    return final


PROBLEMS = {
    "sized": _made_up(
        dimensions=5,
        final=_sized,
        front=lambda cost: (1 - cost) ** 2,
        pace=lambda x: 1 + (x[0] + x[1]) / 2 + (1 - x[2]),
        noise=0.01,
        limit=0.35,
    ),
    "zdt1": _made_up(
        dimensions=6,
        final=_zdt(lambda ratio: 1 - math.sqrt(ratio)),
        front=lambda cost: 1 - math.sqrt(cost),
        pace=lambda x: 1 + 1.5 * x[0] + x[1],
        noise=0.02,
        limit=0.25,
    ),
    "zdt2": _made_up(
        dimensions=4,
        final=_zdt(lambda ratio: 1 - ratio**2),
        front=lambda cost: 1 - cost**2,
        pace=lambda x: 1 + 1.5 * x[0] + x[1],
        noise=0.02,
        limit=0.7,
    ),
}
