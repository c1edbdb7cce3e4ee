"""Places a parameter's values on an axis from 0 to 1."""

import math
from collections.abc import Sequence
from typing import Any

from ..._base.console import number
from ..._space.params.tree import Choice, Range


def is_number(leaf: Range, value: Any) -> bool:
    """Whether a value has a place on the range's scale. The `or` value has none."""
    numeric = type(value) in (int, float) and math.isfinite(value)
    return numeric and value != leaf.otherwise and (value > 0 or not leaf.log)


def to_share(leaf: Range, value: float) -> float:
    """Return 0 at the low bound and 1 at the high. Defaults may lie outside."""
    low, high, value = (math.log(x) if leaf.log else x for x in (leaf.low, leaf.high, value))
    return (value - low) / (high - low or 1)


def from_share(leaf: Range, share: float) -> float:
    if leaf.log:
        return leaf.low * (leaf.high / leaf.low) ** share
    return leaf.low + (leaf.high - leaf.low) * share


def ordered_options(leaf: Range | Choice) -> list[float]:
    """Return the options of a choice among numbers, in order. Other parameters have none."""
    if isinstance(leaf, Range) or any(type(value) not in (int, float) for value in leaf.values):
        return []
    return sorted(leaf.values) if len(leaf.values) > 1 else []


def end_of_options(leaf: Range | Choice, value: Any) -> str | None:
    """Return "largest" or "smallest" if the value is that option of a choice among numbers."""
    if not (options := ordered_options(leaf)):
        return None
    if value == options[-1]:
        return "largest"
    return "smallest" if value == options[0] else None


def positions(leaf: Range | Choice, values: Sequence[Any]) -> tuple[list[float], dict[float, str]]:
    """Return where values lie on a chart's axis, and its ticks. Words lie left of numbers."""
    if not isinstance(leaf, Range):
        options = [*dict.fromkeys(map(number, [*(ordered_options(leaf) or leaf.values), *values]))]
        at = {name: index / max(1, len(options) - 1) for index, name in enumerate(options)}
        return [at[number(value)] for value in values], {x: name for name, x in at.items()}
    numbers = [value for value in values if is_number(leaf, value)]
    shares = [0, 1, *(to_share(leaf, value) for value in numbers)]
    start, width = min(shares), max(shares) - min(shares)
    words = dict.fromkeys(number(value) for value in values if not is_number(leaf, value))
    at = {word: start - 0.2 * width * (index + 1) for index, word in enumerate(words)}
    ticks = {x: word for word, x in at.items()}
    for value in _round_values(leaf, from_share(leaf, start), from_share(leaf, start + width)):
        ticks[to_share(leaf, value)] = f"{value:g}"
    return [to_share(leaf, v) if is_number(leaf, v) else at[number(v)] for v in values], ticks


def _round_values(leaf: Range, low: float, high: float) -> list[float]:
    """Return up to six round numbers between the bounds."""
    if low >= high:
        return [low]
    if leaf.log and high > 9 * low:  # about a decade or more
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        # Up to two decades get a tick at each 3 too.
        values = [m * 10.0**p for p in powers for m in ((1, 3) if high < 101 * low else (1,))]
    else:
        unit = 10.0 ** math.floor(math.log10((high - low) / 5))
        gap = next(m * unit for m in (1, 2, 5, 10) if (high - low) / (m * unit) <= 5)
        gap = max(gap, 1) if leaf.integer else gap
        values = [k * gap for k in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
    inside = [v for v in values if low - 1e-9 * abs(low) <= v <= high + 1e-9 * abs(high)]
    return inside[:: math.ceil(len(inside) / 6) or 1]
