"""Optuna's distributions as the unit cube, in which the sampler works. NaN is a missing value."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

Conditions = Mapping[str, Mapping[str, Any]]
"""For an axis that is not always drawn, the value that each of some other axes must have."""

_REDRAW_CHOICE = 0.25


class Cube:
    def __init__(self, axes: Mapping[str, BaseDistribution], conditions: Conditions) -> None:
        self.axes = dict(axes)
        column = {name: index for index, name in enumerate(axes)}
        self._options = np.array([len(getattr(d, "choices", ())) for d in axes.values()])
        self._needs = [
            (column[name], column[parent], _to_unit(value, axes[parent]))
            for name, needs in conditions.items()
            for parent, value in needs.items()
            if name in axes and parent in axes
        ]

    def encode(self, params: Mapping[str, Any]) -> np.ndarray:
        return np.array(
            [_to_unit(params[n], d) if n in params else math.nan for n, d in self.axes.items()]
        )

    def decode(self, point: np.ndarray) -> dict[str, Any]:
        pairs = zip(self.axes.items(), self._snap(point[None])[0].tolist(), strict=True)
        return {name: _from_unit(u, d) for (name, d), u in pairs}

    def near(self, points: np.ndarray, spread: Any, rng: np.random.Generator) -> np.ndarray:
        """Draw a neighbour of each point: numbers move, mirrored at the bounds, and choices may."""
        moved = 1 - np.abs(1 - np.abs(points + spread * rng.normal(size=points.shape)) % 2)
        moved = np.where(self._options > 0, points, moved)
        redraw = (self._options > 0) & (rng.random(points.shape) < _REDRAW_CHOICE)
        return np.where(redraw | np.isnan(points), rng.random(points.shape), moved)

    def features(self, points: np.ndarray) -> np.ndarray:
        """Return a model's columns, one for each number and option. Inactive axes look the same."""
        points = self._snap(points)
        for column, parent, value in self._needs:
            points[~np.isclose(points[:, parent], value), column] = math.nan
        columns = [np.nan_to_num(points[:, self._options == 0], nan=0.5)]
        for column in np.flatnonzero(self._options).tolist():
            count = self._options[column]
            columns.append(0.5 * (np.floor(points[:, [column]] * count) == np.arange(count)))
        return np.hstack(columns)

    def numbers_in(self, points: np.ndarray) -> float:
        """Count the numeric axes that a point has, on average."""
        return float((~np.isnan(points[:, self._options == 0])).sum(1).mean())

    def _snap(self, points: np.ndarray) -> np.ndarray:
        """Move each value of a discrete axis to where its option is encoded."""
        points = np.clip(points, 0, 1 - 1e-12)
        for column, d in enumerate(self.axes.values()):
            if count := self._options[column]:
                points[:, column] = (np.floor(points[:, column] * count) + 0.5) / count
            elif getattr(d, "step", None):
                points[:, column] = _number_to_unit(_unit_to_number(points[:, column], d), d)
        return points


def _to_unit(value: Any, d: BaseDistribution) -> float:
    if isinstance(d, CategoricalDistribution):
        return (d.choices.index(value) + 0.5) / len(d.choices) if value in d.choices else math.nan
    return float(_number_to_unit(value, d))


def _from_unit(u: float, d: BaseDistribution) -> Any:
    if isinstance(d, CategoricalDistribution):
        return d.choices[int(u * len(d.choices))]
    value = float(_unit_to_number(u, d))
    return round(value) if isinstance(d, IntDistribution) else value


def _ends(d: Any) -> tuple[float, float]:
    """Half a step beyond each bound, so that the bounds are as likely as the other values."""
    low, high = d.low - (d.step or 0) / 2, d.high + (d.step or 0) / 2
    return (math.log(low), math.log(high)) if d.log else (low, high)


def _number_to_unit(value: Any, d: Any) -> Any:
    low, high = _ends(d)
    return ((np.log(value) if d.log else value) - low) / (high - low or 1)


def _unit_to_number(u: Any, d: Any) -> Any:
    low, high = _ends(d)
    value = np.exp(low + u * (high - low)) if d.log else low + u * (high - low)
    if d.step:
        value = d.low + np.round((value - d.low) / d.step) * d.step
    return np.minimum(np.maximum(value, d.low), d.high)
