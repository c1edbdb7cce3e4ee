"""Changes a trial's parameters for a fork, inside the ranges of its space."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..._base.nested import MISSING, dotted, flatten, with_value, within
from ..._space.forks import favours_low_rates, is_base_rate, policy_of
from ..._space.params.tree import Choice, Range, build, searched, values_in
from ..._space.recipe import changes
from ..._space.space import Space

Move = Callable[[Range | Choice, Any], Any]
"""Takes a parameter that may change, with its value, and returns the new value."""

_DEVIATION = 0.2
"""The standard deviation of branching's moves, as a share of each range."""
_RESAMPLED, _FACTORS = 0.25, (0.8, 1.2)
"""How often Ray Tune's PBT draws a value anew, and the factors by which it otherwise scales it."""


def mirrored_moves(
    space: Space, params: dict[str, Any], rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Yield pairs of opposite moves of all numbers. The pairs take the listed policies in turn.

    Where the leader was chosen by reports that favour a low rate, both moves raise the rate.
    """
    leaves = [leaf for leaf, _ in searched(space.tree)]
    raised = [leaf for leaf in leaves if is_base_rate(space, leaf) and favours_low_rates(space)]
    policy = policy_of(space)
    policies = list(policy.values) if policy else []
    own = values_in(space.tree, params).get(policy) if policy else None
    policies = [own, *(policies[i] for i in rng.permutation(len(policies)) if policies[i] != own)]
    while True:
        drawn = {leaf: _DEVIATION * rng.normal() for leaf in leaves}
        for sign in (1, -1):
            policies = policies[1:] + policies[:1]
            shifts = {leaf: abs(x) if leaf in raised else sign * x for leaf, x in drawn.items()}

            def move(leaf: Range | Choice, value: Any) -> Any:
                return policies[0] if leaf is policy else _shifted(leaf, value, shifts[leaf])  # noqa: B023

            yield _moved(space, params, move, rng)


def perturbed(space: Space, params: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """Explore as Ray Tune's PBT does: draw a value anew, or scale it, or take a neighbour."""

    def move(leaf: Range | Choice, value: Any) -> Any:
        if rng.random() < _RESAMPLED:
            return _at(leaf, rng.random())
        if isinstance(leaf, Range):
            return leaf.nearest(value * float(rng.choice(_FACTORS)))
        index = leaf.values.index(value) + int(rng.choice((-1, 1)))
        return leaf.values[min(max(index, 0), len(leaf.values) - 1)]

    return _moved(space, params, move, rng)


def _moved(
    space: Space, params: dict[str, Any], move: Move, rng: np.random.Generator
) -> dict[str, Any]:
    """Change the forkable values, and keep all others, though the file may since have others."""
    values = values_in(space.tree, params)

    def pick(leaf: Range | Choice) -> Any:
        if leaf not in values:  # it comes with another option of a choice
            return _at(leaf, rng.random()) if _may_change(space, leaf) else MISSING
        value = values[leaf]
        # A value that is switched off stays so, since the code may have built less for it.
        is_off = isinstance(leaf, Range) and value == leaf.otherwise
        if is_off or leaf.nearest(value) is MISSING or not _may_change(space, leaf):
            return value
        return move(leaf, value)

    before = build(space.tree, lambda leaf: values.get(leaf, MISSING))
    for name, value in changes(before, build(space.tree, pick)).items():
        params = with_value(params, name, value)
    return params


def _may_change(space: Space, leaf: Range | Choice) -> bool:
    """A choice may change only if all that its options bring may change too."""
    names = [dotted(leaf.path)]
    if isinstance(leaf, Choice):
        for branch in (leaf.branches or {}).values():
            names += [dotted((*leaf.path[:-1], name)) for name in flatten(branch)]
    return all(within(name, space.forkable) for name in names)


def _shifted(leaf: Range | Choice, value: Any, shift: float) -> Any:
    """Move by a share of the range, and bounce off its ends. Options that are no numbers stay."""
    if isinstance(leaf, Choice):
        if not all(type(option) in (int, float) for option in leaf.values):
            return value
        place = (sorted(leaf.values).index(value) + 0.5) / len(leaf.values)
        return sorted(leaf.values)[_index(leaf, _bounced(place + shift))]
    low, high, value = (
        math.log(x) if leaf.log else x for x in (leaf.low, leaf.high, leaf.nearest(value))
    )
    return _at(leaf, _bounced((value - low) / (high - low or 1) + shift))


def _bounced(place: float) -> float:
    return 1 - abs(1 - place % 2)


def _index(leaf: Choice, place: float) -> int:
    return min(int(place * len(leaf.values)), len(leaf.values) - 1)


def _at(leaf: Range | Choice, place: float) -> Any:
    """Return the value that lies at a share of the way through a distribution."""
    if isinstance(leaf, Choice):
        return leaf.values[_index(leaf, place)]
    if leaf.log:
        return leaf.nearest(leaf.low * (leaf.high / leaf.low) ** place)
    return leaf.nearest(leaf.low + (leaf.high - leaf.low) * place)
