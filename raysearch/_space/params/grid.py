"""Every point of a space whose distributions are all discrete."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from ..._base.nested import MISSING
from .tree import Choice, Range, build, fingerprint, searched


def grid_points(tree: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for values in _assignments(tree):
        yield _build(tree, values)


def count_points(tree: Any) -> int:
    """Without listing them, since there may be too many."""
    return math.prod(
        sum(map(count_points, leaf.branches.values()))
        if isinstance(leaf, Choice) and leaf.branches
        else _count(leaf)
        for leaf in _outermost(tree)
    )


def count_trials(tree: dict[str, Any], others: Sequence[Mapping[str, Any]]) -> int:
    """What it takes to cover the grid and `others`, some of which may lie on it."""
    return len({fingerprint(params) for params in (*others, *grid_points(tree))})


def _build(tree: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return build(tree, lambda leaf: values[leaf.name])


def _assignments(tree: Any) -> Iterator[dict[str, Any]]:
    """A value for each active distribution, by name."""
    for parts in product(*map(_options, _outermost(tree))):
        yield {name: value for part in parts for name, value in part.items()}


def _options(leaf: Range | Choice) -> list[dict[str, Any]]:
    if isinstance(leaf, Choice):
        branches = leaf.branches
        return [
            {leaf.name: value} | brought
            for value in leaf.values
            for brought in _assignments(branches[value] if branches else {})
        ]
    values = [leaf.nearest(leaf.low + k * (leaf.q or 1)) for k in range(_places(leaf))]
    return [{leaf.name: v} for v in (*values, leaf.otherwise) if v is not MISSING]


def _count(leaf: Range | Choice) -> int:
    if isinstance(leaf, Choice):
        return len(leaf.values)
    return _places(leaf) + (leaf.otherwise is not MISSING)


def _places(leaf: Range) -> int:
    return round((leaf.high - leaf.low) / (leaf.q or 1)) + 1


def _outermost(tree: Any) -> list[Range | Choice]:
    return [leaf for leaf, when in searched(tree) if not when]
