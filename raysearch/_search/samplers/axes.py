"""A space in Optuna's terms: named axes, each with a distribution."""

import json
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from ..._base.nested import MISSING
from ..._space.params.tree import Choice, Range, build, searched, values_in
from .cube import Cube

Point = dict[str, tuple[Any, BaseDistribution]]

_ON_OFF = CategoricalDistribution(["on", "off"])


def draw(tree: dict[str, Any], suggest: Callable[[str, BaseDistribution], Any]) -> dict[str, Any]:
    """Draw a trial's parameters. `suggest` is asked for the active axes only."""

    def pick(leaf: Range | Choice) -> Any:
        if isinstance(leaf, Choice):
            return leaf.values[_labels(leaf).index(suggest(leaf.name, _distribution(leaf)))]
        if leaf.otherwise is not MISSING and suggest(f"{leaf.name}?", _ON_OFF) == "off":
            return leaf.otherwise
        return leaf.nearest(suggest(leaf.name, _distribution(leaf)))

    return build(tree, pick)


def draw_at_random(leaf: Range | Choice, seed: int, number: int) -> Any:
    """Draw one parameter of a trial. The same trial always gets the same value."""
    share = np.array([random.Random(f"{seed} {number} {leaf.name}").random()])
    return draw({"": leaf}, lambda name, axis: Cube({name: axis}, {}).decode(share)[name])[""]


def all_axes(tree: dict[str, Any]) -> tuple[dict[str, BaseDistribution], dict[str, dict[str, Any]]]:
    """Return every axis, and for each the values of other axes under which it is drawn."""
    axes: dict[str, BaseDistribution] = {}
    conditions = {}
    for leaf, when in searched(tree):
        if isinstance(leaf, Range) and leaf.otherwise is not MISSING:
            axes[f"{leaf.name}?"], conditions[f"{leaf.name}?"] = _ON_OFF, dict(when)
            when = {**when, f"{leaf.name}?": "on"}
        axes[leaf.name], conditions[leaf.name] = _distribution(leaf), dict(when)
    return axes, conditions


def locate(tree: dict[str, Any], params: Mapping[str, Any], nearest: bool = False) -> Point:
    """Place `params` on today's axes. Defaults, and trials of an edited file, may miss some.

    With `nearest`, a number that its range cannot draw counts as the nearest that it can.
    """
    point: Point = {}
    for leaf, value in values_in(tree, params).items():
        if isinstance(leaf, Choice):
            if value in leaf.values:
                point[leaf.name] = (_labels(leaf)[leaf.values.index(value)], _distribution(leaf))
            continue
        if leaf.otherwise is not MISSING:
            point[f"{leaf.name}?"] = ("off" if value == leaf.otherwise else "on", _ON_OFF)
        value = leaf.nearest(value) if nearest else value
        if value != leaf.otherwise and _on_grid(leaf, value):
            point[leaf.name] = (int(value) if leaf.integer else value, _distribution(leaf))
    return point


def _on_grid(leaf: Range, value: Any) -> bool:
    if type(value) not in (int, float) or not leaf.low <= value <= leaf.high:
        return False
    places = (value - leaf.low) / (leaf.q or 1)
    return not (leaf.q or leaf.integer) or abs(places - round(places)) < 1e-9


def _labels(leaf: Choice) -> list[Any]:
    return [json.dumps(v) if isinstance(v, list | dict) else v for v in leaf.values]


def _distribution(leaf: Range | Choice) -> BaseDistribution:
    if isinstance(leaf, Choice):
        return CategoricalDistribution(_labels(leaf))
    if leaf.integer:
        return IntDistribution(int(leaf.low), int(leaf.high), leaf.log, int(leaf.q or 1))
    return FloatDistribution(leaf.low, leaf.high, leaf.log, leaf.q)
