"""Advises what to search next. It speaks only of parameters for which the trials hold evidence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._base.console import number
from ..._space.params.tree import Choice, Range
from ..data import Entry, Leaf, ReportData
from .importance import LEAST_TRIALS, Importance
from .scales import end_of_options, from_share, is_number, ordered_options, to_share

Allows = Callable[[Leaf, Leaf], bool]
"""Tells whether the trainable takes the second distribution in place of the first."""

# These are shares of a range.
_EDGE, _WINNER_NEAR_EDGE, _PADDING, _WIDENING, _WIDEST_NARROWED = 0.1, 0.25, 0.1, 0.5, 0.8
_GRID = np.linspace(0, 1, 21)
# These are probabilities that a value is the best.
_LIKELY, _RULED_OUT = 0.6, 0.02
# A parameter is said to have no effect only if it had a fair chance to show one.
_IDLE_LOG_FACTOR, _IDLE_TRIALS, _IDLE_EXPLAINED = math.log(1 / 10), 30, 0.5


@dataclass(frozen=True)
class Advice:
    """One suggestion about a searched parameter."""

    leaf: Leaf
    kind: str
    """top or bottom for an edge to widen; narrow; or idle."""
    text: str
    change: Any
    """What takes its place in the narrowed space: a distribution, or a fixed value."""


def advise(data: ReportData, importance: Importance | None, allows: Allows) -> list[Advice]:
    """Return advice about the winner's own parameters, so none about a branch that lost."""
    if importance is None or (winner := data.founder) is None:
        return []
    # What is poor or idle for the first objective may be just what the others need.
    narrows = len(data.study.objectives) == 1 and not data.study.constraints
    found = []
    for leaf in importance.shares:
        if isinstance(leaf, Range) and leaf in winner.values:
            found.append(_about_range(leaf, importance, winner, allows, narrows))
        elif isinstance(leaf, Choice) and leaf in winner.values:
            found.append(_about_choice(leaf, importance, winner, allows, narrows))
    if not narrows:
        return [advice for advice in found if advice and advice.kind in ("top", "bottom")]
    found += [_about_idle(leaf, importance, winner, data.entries) for leaf in winner.values]
    return [advice for advice in found if advice]


def _chances(
    importance: Importance, leaf: Leaf, values: Sequence[Any], winner: Entry
) -> np.ndarray:
    """Return each value's probability of being the best, with the rest as the winner has them."""
    draws = importance.model.draw_along(importance.lengths, leaf, values, winner.values)
    return np.bincount(draws.argmin(1), minlength=len(values)) / len(draws)


def _about_range(
    leaf: Range, importance: Importance, winner: Entry, allows: Allows, narrows: bool
) -> Advice | None:
    if leaf.low == leaf.high or not is_number(leaf, winner.values[leaf]):
        return None
    own = min(max(to_share(leaf, winner.values[leaf]), 0), 1)
    values = [from_share(leaf, share) for share in _GRID.tolist()]
    # The `or` value may equal a bound, and would then stand for it.
    values = [math.nextafter(v, math.inf) if v == leaf.otherwise else v for v in values]
    chances = _chances(importance, leaf, values, winner)
    first, last = _GRID[np.searchsorted(chances.cumsum(), [_RULED_OUT, 1 - _RULED_OUT])].tolist()
    start, end = max(0, min(first, own) - _PADDING), min(1, max(last, own) + _PADDING)
    if not narrows:
        start, end = 0, 1
    narrowed = _between(leaf, start, end) if narrows else leaf
    edges = {
        "top": (1 - _GRID, 1 - own, (start, 1 + _WIDENING)),
        "bottom": (_GRID, own, (-_WIDENING, end)),
    }
    for side, (distances, winner_distance, ends) in edges.items():
        chance = chances[distances <= _EDGE + 1e-9].sum()
        if chance < _LIKELY or winner_distance > _WINNER_NEAR_EDGE:
            continue
        text, wider = f"is best at the {side} of its range, {_span(leaf)}", _between(leaf, *ends)
        if (wider.low < leaf.low or wider.high > leaf.high) and allows(leaf, wider):
            text += f", so better values may lie beyond it. Try {_span(wider)}."
            return Advice(leaf, side, text, wider)
        return Advice(leaf, side, f"{text}, and has no room beyond it.", narrowed)
    if end - start > _WIDEST_NARROWED or _span(narrowed) == _span(leaf):
        return None
    text = f"is best within {_span(narrowed)}, of the {_span(leaf)} searched."
    return Advice(leaf, "narrow", text, narrowed)


def _about_choice(
    leaf: Choice, importance: Importance, winner: Entry, allows: Allows, narrows: bool
) -> Advice | None:
    if (own := winner.values[leaf]) not in leaf.values:
        return None
    chances = _chances(importance, leaf, leaf.values, winner)
    kept = [v for v, p in zip(leaf.values, chances, strict=True) if p >= _RULED_OUT or v == own]
    if not narrows:
        kept = leaf.values
    if end := end_of_options(leaf, own):
        if chances[leaf.values.index(own)] < _LIKELY:
            return None
        side, text = "top" if end == "largest" else "bottom", f"is best at its {end} option, "
        beyond = _next_option(leaf, end)
        if beyond is not None and allows(leaf, wider := replace(leaf, values=[*kept, beyond])):
            text += f"{number(own)}, so better values may lie beyond it. Try {number(beyond)} too."
            return Advice(leaf, side, text, replace(wider, values=sorted(wider.values)))
        return Advice(leaf, side, f"{text}{number(own)}.", leaf)
    if dropped := [value for value in leaf.values if value not in kept]:
        text = f"did worse with {_listed(dropped)}. Keep {_listed(kept)}."
        return Advice(leaf, "narrow", text, replace(leaf, values=kept))
    return None


def _next_option(leaf: Choice, end: str) -> float | None:
    """Continue a choice's options by one, as a geometric series unless they are evenly spaced."""
    options = ordered_options(leaf)
    before, last = options[-2:] if end == "largest" else options[1::-1]
    evenly_spaced = len(options) > 2 and np.allclose(np.diff(options), abs(last - before))
    value = 2 * last - before if evenly_spaced or before * last <= 0 else last * last / before
    if whole := all(type(option) is int for option in options):
        value = round(value)
    elif last < 1 <= value:
        value = (last + 1) / 2
    if leaf.branches or value in options or value <= 0 <= options[0]:
        return None
    return value if whole else float(f"{value:.3g}")


def _about_idle(
    leaf: Leaf, importance: Importance, winner: Entry, entries: Sequence[Entry]
) -> Advice | None:
    tried = [entry for entry in entries if leaf in entry.values]
    if (
        importance.log_factors.get(leaf, 0) > _IDLE_LOG_FACTOR
        or importance.explained < _IDLE_EXPLAINED
        or len(tried) < _IDLE_TRIALS
    ):
        return None
    value = winner.values[leaf]
    if (complete := sum(entry.complete for entry in tried)) < LEAST_TRIALS:
        text = f"It may matter later, as a decay does: only {complete} of them ran to the end."
        return Advice(leaf, "idle", f"made little difference early in the trials. {text}", leaf)
    if end := end_of_options(leaf, value):
        text = f"The winner has its {end} option, and nothing beyond that was tried."
        return Advice(leaf, "idle", f"made little difference in these trials. {text}", leaf)
    if isinstance(leaf, Choice) and leaf.branches:  # its branches' own parameters may matter
        return None
    text = f"made little difference in these trials. Fix it at {number(value)}."
    return Advice(leaf, "idle", text, value)


def _listed(values: Sequence[Any]) -> str:
    return ", ".join(map(number, values))


def _between(leaf: Range, start: float, end: float) -> Range:
    """Return the range between two shares of `leaf`, with round bounds.

    Many parameters mean something else beyond 0 or 1, so it goes at most halfway to those.
    """
    low, high = from_share(leaf, start), from_share(leaf, end)
    if leaf.low >= 0 and not leaf.log:
        low = max(low, leaf.low / 2)
    if leaf.high <= 1 and not leaf.integer:
        high = min(high, (leaf.high + 1) / 2)
    if leaf.q or leaf.integer:
        q = leaf.q or 1
        below = (math.ceil if low < leaf.low else math.floor)((low - leaf.low) / q)
        above = math.ceil((high - leaf.low) / q - 1e-9)
        low, high = leaf.low + below * q, leaf.low + above * q
        if leaf.integer:
            return replace(leaf, low=low, high=high)
    narrowness = max(abs(low), abs(high)) / (high - low) if high > low else 1
    # A narrow range needs more digits.
    digits = 12 if leaf.q else 2 + max(0, round(math.log10(narrowness)))
    low = leaf.low if start == 0 else float(f"{low:.{digits}g}")
    high = leaf.high if end == 1 else float(f"{high:.{digits}g}")
    low, high = max(low, leaf.low) if start > 0 else low, min(high, leaf.high) if end < 1 else high
    return replace(leaf, low=low, high=high) if low <= high else leaf


def _span(leaf: Range) -> str:
    return f"{number(leaf.low)} to {number(leaf.high)}"
