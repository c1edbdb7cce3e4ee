"""Non-dominated sorting and hypervolume, for any number of objectives. Lower is always better.

Hypervolume is estimated along fixed rays from a reference point: it is proportional to the mean,
over the rays, of the furthest that any point's box reaches, to the power of the number of
objectives. That is the volume's integral in polar coordinates.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from .leaders import is_no_worse

_RAYS = 128
_MARGIN, _OUTLIER = 0.2, 1.0


def fronts(losses: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of the rows that no other dominates, then those of the rest, and so on."""
    by_objective = losses.T
    no_worse = is_no_worse(by_objective[:, :, None], by_objective[:, None, :])
    dominates = no_worse & ~no_worse.T
    dominated_by = dominates.sum(0)
    while len(front := np.flatnonzero(dominated_by == 0)):
        yield front
        dominated_by -= dominates[front].sum(0)
        dominated_by[front] = -1


def pareto_order(losses: np.ndarray, promoted: np.ndarray | None = None) -> np.ndarray:
    """Order the rows by their front, and within a front by the hypervolume that each one adds.

    So the first few rows spread along the front. They are those marked as `promoted`, whose gaps
    the next ones fill, or else the best in the first objective.
    """
    if not len(losses):
        return np.arange(0)
    reach = Volume(losses).reach(losses)
    order: list[int] = []
    for front in fronts(losses):
        left = front[np.lexsort(losses[front].T[::-1])].tolist()
        ahead = [row for row in left if promoted is not None and promoted[row]]
        order, left = order + ahead, [row for row in left if row not in ahead]
        covered = reach[ahead].max(0, initial=0)
        while left and len(order) <= len(losses) / 2:  # the worse half is never promoted
            added = np.maximum(reach[left] - covered, 0).sum(1)
            order.append(left.pop(added.argmax() if order else 0))
            covered = np.maximum(covered, reach[order[-1]])
        order += left
    return np.array(order)


class Volume:
    """Measures hypervolume in a box that fits the given points.

    The box ends a little behind the front, or behind the ordinary points if the front has an
    outlier. Otherwise a useless model that is cheapest by a hair would set the scale.
    """

    def __init__(self, losses: np.ndarray) -> None:
        finite = losses[np.isfinite(losses).all(1)]
        if not len(finite):
            finite = np.zeros((1, losses.shape[1]))
        best, median, upper_quartile = np.quantile(finite, [0, 0.5, 0.75], axis=0)
        ordinary = upper_quartile + _OUTLIER * (upper_quartile - best)
        front = finite[next(fronts(finite))]
        worst = np.clip(front.max(0), median, ordinary)
        self._size = np.where(worst > best, worst - best, 1) * (1 + _MARGIN)
        self.reference = best + self._size

    def reach(self, losses: np.ndarray) -> np.ndarray:
        """Return the volume that each point covers along each ray, as a new last axis."""
        gains = np.maximum((self.reference - losses) / self._size, 0)
        rays = _rays(losses.shape[-1])
        lengths = gains[..., 0, None] / rays[0]
        for index in range(1, len(rays)):
            lengths = np.minimum(lengths, gains[..., index, None] / rays[index])
        return lengths ** len(rays)


@cache
def _rays(objectives: int) -> np.ndarray:
    """Return unit vectors, as columns, that spread evenly over the positive directions."""
    rays = ndtri(0.5 + qmc.Sobol(objectives, seed=0).random(_RAYS) / 2)
    return (rays / np.linalg.norm(rays, axis=1, keepdims=True)).T
