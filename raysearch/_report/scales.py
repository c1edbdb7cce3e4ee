"""Where a parameter's values lie on its axis."""

import math
from typing import Any

from .._space.tree import Range


def is_number(leaf: Range, value: Any) -> bool:
    """Whether it has a place on the range's scale, as the `or` value has not."""
    numeric = type(value) in (int, float) and math.isfinite(value)
    return numeric and value != leaf.otherwise and (value > 0 or not leaf.log)


def to_share(leaf: Range, value: float) -> float:
    """0 at the low bound and 1 at the high. Defaults may lie outside."""
    low, high, value = (math.log(x) if leaf.log else x for x in (leaf.low, leaf.high, value))
    return (value - low) / (high - low or 1)


def from_share(leaf: Range, share: float) -> float:
    if leaf.log:
        return leaf.low * (leaf.high / leaf.low) ** share
    return leaf.low + (leaf.high - leaf.low) * share
