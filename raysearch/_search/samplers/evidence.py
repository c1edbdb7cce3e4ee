"""Puts trials that stopped at different rungs on one scale."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

EARLIER = "raysearch.earlier"
"""The user attribute that marks an Optuna trial as one of an earlier study."""
OUTCOME = "raysearch.outcome"
"""The user attribute that holds a trial's `Outcome`."""


@dataclass(frozen=True)
class Outcome:
    """How a trial is likely to end, in a study with several objectives or with constraints."""

    place: float
    """Its place among all trials, from 0 (best) to 1."""
    losses: np.ndarray
    """One for each objective. NaN is a metric that it has not reported."""
    excesses: np.ndarray
    """One for each limit of the constraints: positive beyond it."""


@dataclass(frozen=True)
class Earlier:
    """A trial of an earlier study. One that broke has no losses."""

    params: dict[str, Any]
    losses: dict[int, float]


def quantiles(curves: Sequence[Mapping[Any, float]]) -> np.ndarray:
    """Return each trial's place from 0 (best) to 1, given its losses by step.

    The first step places them all. At each later one, the trials that got there trade their places
    according to their losses there. So going further is no merit in itself, which matters for the
    defaults and for early trials that had few rivals. A trial with no losses comes last.
    """
    by_step: dict[Any, list[tuple[int, float]]] = defaultdict(list)
    for index, curve in enumerate(curves):
        for step, loss in curve.items():
            by_step[step].append((index, loss))
    first = [curve[min(curve)] if curve else math.inf for curve in curves]
    places = _share_out(np.arange(len(curves)) + 0.5, np.array(first))
    for step in sorted(by_step):
        indices, losses = map(np.array, zip(*by_step[step], strict=True))
        places[indices] = _share_out(np.sort(places[indices]), losses)
    return places / max(1, len(curves))


def places_by_objective(outcomes: Sequence[Outcome | None], objectives: int) -> np.ndarray:
    """Return each trial's place in each objective, as values for one of Optuna's samplers.

    Every feasible trial dominates every other, and a broken one (None) comes last. So a sampler
    learns the constraints without knowing of them.
    """
    places = np.full((len(outcomes), objectives), 2.0)
    feasible = {}
    for row, outcome in enumerate(outcomes):
        if outcome and objectives > 1 and not (outcome.excesses > 0).any():
            feasible[row] = outcome.losses
        elif outcome:
            places[row] = 1 + outcome.place
    for column in range(objectives):
        losses = np.array([each[column] for each in feasible.values()])
        ranks = _share_out(np.arange(len(losses)) + 0.5, losses) / max(1, len(losses))
        places[[*feasible], column] = np.where(np.isnan(losses), 0.5, ranks)
    return places


def _share_out(places: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """Give the lowest loss the first of the sorted `places`, and equal losses their mean."""
    order = np.sort(losses := np.where(np.isnan(losses), np.inf, losses))
    low, high = np.searchsorted(order, losses, "left"), np.searchsorted(order, losses, "right")
    sums = np.concatenate([[0], np.cumsum(places)])
    return (sums[high] - sums[low]) / (high - low)
