"""What to search next: ranges to widen or narrow, and parameters to fix."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._base.console import number
from .._space.tree import Choice, Range
from .data import Entry, Facts, Leaf
from .importance import LEAST_TRIALS, Importance, measure_importance
from .scales import from_share, is_number, to_share

_BEST_SHARE, _LEAST_BEST, _MOST_BEST = 0.15, 4, 20
# All as shares of a range.
_WINNER_EDGE, _BEST_EDGE, _PADDING, _WIDENING = 0.1, 0.2, 0.1, 0.5
# A parameter is called idle only if it had a fair chance to show itself.
_IDLE_SHARE, _IDLE_TRIALS, _IDLE_EXPLAINED = 0.02, 30, 0.5
_IDLE_AMONG_BEST = 0.03
_IDLE_EARLY = (
    "made little or no difference early in training. It may matter later: only {} trials ran to "
    "the end."
)


@dataclass
class Advice:
    lines: list[tuple[str, str]] = field(default_factory=list)
    """A parameter's name, and what to do about it."""
    changes: dict[Leaf, Any] = field(default_factory=dict)
    """What takes a distribution's place in the narrowed space: another, or a fixed value."""


def advise(
    facts: Facts, importance: Importance | None, allows: Callable[[Range, Range], bool]
) -> Advice | None:
    """`allows` tells whether the trainable takes a range in place of another."""
    sound, winner = [entry for entry in facts.entries if not entry.broken], facts.winner
    if len(sound) < LEAST_TRIALS or winner is None or not facts.leaves:
        return None
    count = min(max(_LEAST_BEST, round(_BEST_SHARE * len(sound))), _MOST_BEST)
    best = [winner, *(entry for entry in sound if entry is not winner)][:count]
    advice, idle = Advice(), _idle(facts.leaves, sound, importance)
    complete = sum(entry.record.state == "complete" for entry in sound)
    for leaf in facts.leaves:
        if leaf in winner.values and leaf in idle:
            if complete < LEAST_TRIALS:  # a decay or a regulariser may show only late
                advice.lines.append((leaf.name, _IDLE_EARLY.format(complete)))
                continue
            value = winner.values[leaf]
            line = f"made little or no difference in these trials. Set it to {number(value)}."
            advice.lines.append((leaf.name, line))
            branching = isinstance(leaf, Choice) and leaf.branches and value in leaf.values
            advice.changes[leaf] = _only(leaf, [value]) if branching else value
            continue
        values = [entry.values[leaf] for entry in best if leaf in entry.values]
        if len(values) < _LEAST_BEST:
            continue
        if isinstance(leaf, Choice):
            advice.changes[leaf] = _only(leaf, values)
            continue
        shares = [to_share(leaf, value) for value in values if is_number(leaf, value)]
        if len(shares) < _LEAST_BEST or leaf.low == leaf.high:
            continue
        low, high = (min(max(x, 0), 1) for x in (min(shares) - _PADDING, max(shares) + _PADDING))
        narrowed = advice.changes[leaf] = _between(leaf, low, high)
        if side := _edge(shares):
            ends = (low, 1 + _WIDENING) if side == "top" else (-_WIDENING, high)
            wider = _between(leaf, *ends)
            if (wider.low < leaf.low or wider.high > leaf.high) and allows(narrowed, wider):
                advice.changes[leaf] = wider
                line = (
                    f"is best at the {side} of its range, {_span(leaf)}, so better values may lie "
                    f"beyond it. Try {_span(wider)}."
                )
                advice.lines.append((leaf.name, line))
    return advice


def _idle(leaves: Sequence[Leaf], sound: Sequence[Entry], overall: Importance | None) -> list[Leaf]:
    """Those that tell nothing, even among the best third, where stronger ones hide less."""
    if overall is None or overall.explained < _IDLE_EXPLAINED:
        return []
    idle = [
        leaf
        for leaf, share in overall.shares.items()
        if share < _IDLE_SHARE and sum(leaf in entry.values for entry in sound) >= _IDLE_TRIALS
    ]
    if idle and (close := measure_importance(leaves, sound[: len(sound) // 3])):
        return [x for x in idle if close.shares.get(x, 0) * close.explained < _IDLE_AMONG_BEST]
    return idle


def _edge(shares: Sequence[float]) -> str | None:
    """The first of `shares` is the best trial's."""
    middle = statistics.median(shares)
    if shares[0] >= 1 - _WINNER_EDGE and middle >= 1 - _BEST_EDGE:
        return "top"
    return "bottom" if shares[0] <= _WINNER_EDGE and middle <= _BEST_EDGE else None


def _only(leaf: Any, values: Sequence[Any]) -> Choice:
    return replace(leaf, values=[value for value in leaf.values if value in values] or leaf.values)


def _between(leaf: Range, start: float, end: float) -> Range:
    """The range between two shares of `leaf`, with round bounds.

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
    digits = 12 if leaf.q else 2 + max(0, round(math.log10(narrowness)))
    low = leaf.low if start == 0 else float(f"{low:.{digits}g}")
    high = leaf.high if end == 1 else float(f"{high:.{digits}g}")
    low, high = max(low, leaf.low) if start > 0 else low, min(high, leaf.high) if end < 1 else high
    return replace(leaf, low=low, high=high) if low <= high else leaf


def _span(leaf: Range) -> str:
    return f"{number(leaf.low)} to {number(leaf.high)}"
