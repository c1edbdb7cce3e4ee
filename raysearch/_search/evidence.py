"""Puts trials that stopped at different rungs on one scale."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

EARLIER = "earlier"
"""The user attribute that marks an Optuna trial as one of an earlier study."""


@dataclass(frozen=True)
class Earlier:
    """A trial of an earlier study. One that broke has no losses."""

    params: dict[str, Any]
    losses: dict[int, float]


def quantiles(curves: Sequence[Mapping[Any, float]]) -> np.ndarray:
    """Each trial's place from 0 (best) to 1, given its losses by step. One with none comes last.

    The first step places them all. At each later one, the trials that got there trade their places
    according to their losses there. So going further is no merit in itself, which matters for the
    defaults and for early trials that had few rivals.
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


def _share_out(places: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """The lowest loss gets the first of the sorted `places`. Equal losses get their mean."""
    order = np.sort(losses := np.where(np.isnan(losses), np.inf, losses))
    low, high = np.searchsorted(order, losses, "left"), np.searchsorted(order, losses, "right")
    sums = np.concatenate([[0], np.cumsum(places)])
    return (sums[high] - sums[low]) / (high - low)
