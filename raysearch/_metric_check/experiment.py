"""Decides from a few short runs whether a metric moves with a parameter for one and the same model.

It takes plain values, and runs nothing itself.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from .._base.nested import dotted
from .._space.loss_weights import is_score
from .._space.params.tree import Choice, Range

Weight = Range | Choice

_TURNS = ((1, 1), (2, 1), (3, 1), (3, 2), (3, 3))
"""The numbers of runs at a parameter's low and high value. A metric may pass after each."""
_BEYOND_NOISE = 2
"""Two values' results must lie so many times further apart than the results of either one."""
_LEAST_RISE = 0.1
"""The share of a metric over which it must rise in a line. Any curve is straight over a bit."""


@dataclass(frozen=True)
class Run:
    """The first reports of one run."""

    reports: list[dict[str, float]]
    weights: frozenset[str] = frozenset()
    """A checksum for each optimiser whose updates were suspended. With none, the run trained."""
    models: dict[int, str] = field(default_factory=dict)
    """The checksum of each model that was saved, by the place of its report."""


class CannotTell(Exception):
    """The experiment has no answer, for the reason in the message."""


@dataclass
class Outcome:
    held: dict[str, str] = field(default_factory=dict)
    """For each parameter that a metric holds, a sentence with the evidence."""
    undecided: dict[str, str] = field(default_factory=dict)
    """For each parameter with no answer, the reason."""
    unmoved: list[str] = field(default_factory=list)
    """The code's other numbers that none of the held parameters has moved."""


class Experiment:
    """`run(values, n)` gives the n-th run with these values, by name, and the others as usual."""

    def __init__(self, metrics: Sequence[str], run: Callable[[dict[str, Any], int], Run]) -> None:
        self._metrics, self._run, self.outcome = metrics, run, Outcome()

    def test(self, weights: Sequence[Weight], branch: dict[str, Any]) -> None:
        """Raise all the weights of a branch at once and, if that moves a metric, each alone."""
        low = branch | {weight.name: _ends(weight)[0] for weight in weights}
        high = branch | {weight.name: _ends(weight)[1] for weight in weights}
        try:
            if not self._moved(self._metrics, [self._run(low, 0)], [self._run(high, 0)]):
                return
        except CannotTell as reason:
            self.outcome.undecided |= {dotted(weight.path): str(reason) for weight in weights}
            return
        for weight in weights:
            try:
                self._test_one(weight, low, low | {weight.name: high[weight.name]})
            except CannotTell as reason:
                self.outcome.undecided[dotted(weight.path)] = str(reason)

    def _test_one(self, weight: Weight, low: dict[str, Any], high: dict[str, Any]) -> None:
        lows, highs = [self._run(low, 0)], [self._run(high, 0)]
        if not self._moved(self._metrics, lows, highs):
            return
        if lows[0].weights:
            how = "With the same weights and no update applied"
        elif self._have_one_model(lows[0], highs[0]):
            how = "For a saved model of the same bytes"
        else:
            self._test_line(weight, low, lows[0], highs[0])
            return
        for at_low, at_high in _TURNS:
            lows = [self._run(low, n) for n in range(at_low)]
            highs = [self._run(high, n) for n in range(at_high)]
            if not (moved := self._moved(self._metrics, lows, highs)):
                return
            if at_low == _TURNS[-1][0] and not any(_spread(_values(lows, *at)) for at in moved):
                break
        if len({run.weights for run in lows}) == 1 and highs[0].weights != lows[0].weights:
            raise CannotTell("it changes the weights from which training starts")
        if scores := self._moved([*filter(is_score, lows[0].reports[0])], lows, highs):
            raise CannotTell(f"it moves {scores[0][0]} too, so it changes what the model computes")
        self._convict(weight, how, moved[0], lows, highs)

    def _have_one_model(self, low: Run, high: Run) -> bool:
        """Say whether two runs that have trained saved the same model. Raises if they did not."""
        places = sorted(low.models.keys() & high.models.keys())
        if any(low.models[place] != high.models[place] for place in places):
            raise CannotTell(
                "the code's updates cannot be suspended, and its model changes with it"
            )
        # A file that stays the same from one report to the next is not what is being trained.
        is_trained = len({low.models[place] for place in places}) > 1
        moved = self._moved(self._metrics, [low], [high])
        return is_trained and any(place == places[0] for _, place in moved)

    def _test_line(self, weight: Weight, values: dict[str, Any], low: Run, high: Run) -> None:
        """A weighted sum of fixed terms is a straight line in each weight. A training is not."""
        reason = "the code's updates cannot be suspended, and it saved no model to compare"
        first, last = _ends(weight)
        if not all(type(end) in (int, float) for end in (first, last)):
            raise CannotTell(reason)
        between = first + (last - first) / math.e
        between = round(between) if type(first) is type(last) is int else between
        for name, place in self._moved(self._metrics, [low], [high]):
            start, end = low.reports[place][name], high.reports[place][name]
            if between == first or end - start < _LEAST_RISE * max(abs(start), abs(end)):
                continue
            runs = [low, self._run(values | {weight.name: between}, 0), high]
            lines = [_values(runs, name, each) for each in range(len(low.reports))]
            if all(_is_straight(line, (between - first) / (last - first)) for line in lines):
                how = "Along an exactly straight line, as a sum with fixed terms does"
                self._convict(weight, how, (name, place), [low], [high])
                return
        raise CannotTell(reason)

    def _convict(
        self, weight: Weight, how: str, at: tuple[str, int], lows: list[Run], highs: list[Run]
    ) -> None:
        outcome, name, (low, high) = self.outcome, dotted(weight.path), _ends(weight)
        others = outcome.unmoved if outcome.held else [*lows[0].reports[-1]]
        outcome.unmoved = [other for other in others if not self._moved([other], lows, highs)]
        before, after = _values([lows[0], highs[0]], *at)
        outcome.held[name] = (
            f"{how}, {at[0]} goes from {before:.6g} at {name}={low} "
            f"to {after:.6g} at {name}={high}."
        )

    @staticmethod
    def _moved(names: Sequence[str], lows: list[Run], highs: list[Run]) -> list[tuple[str, int]]:
        """List the names and the places of the reports that differ beyond the runs' own noise."""
        found = []
        for name in names:
            for place in range(len(lows[0].reports)):
                low, high = _values(lows, name, place), _values(highs, name, place)
                if not all(map(math.isfinite, low + high)):
                    continue
                gap = max(min(high) - max(low), min(low) - max(high))
                if gap > _BEYOND_NOISE * max(_spread(low), _spread(high)):
                    found.append((name, place))
        return found


def _ends(weight: Weight) -> tuple[Any, Any]:
    if isinstance(weight, Range):
        return weight.nearest(weight.low), weight.nearest(weight.high)
    numbers = [value for value in weight.values if type(value) in (int, float)]
    if len(numbers) > 1:
        return min(numbers), max(numbers)
    return weight.values[0], weight.values[-1]


def _values(runs: Sequence[Run], name: str, place: int) -> list[float]:
    reports = (run.reports[place] if place < len(run.reports) else {} for run in runs)
    return [report.get(name, math.nan) for report in reports]


def _spread(values: Sequence[float]) -> float:
    return max(values) - min(values)


def _is_straight(values: Sequence[float], share: float) -> bool:
    """Say whether the middle of three values lies on the others' line, to its last digit."""
    if not all(map(math.isfinite, values)):
        return False
    start, middle, end = values
    last_digit = min(10.0 ** int(Decimal(repr(value)).as_tuple().exponent) for value in values)
    rise = abs(end - start)
    tolerance = min(max(last_digit, 1e-6 * rise), 1e-3 * rise)  # float32 has some seven digits
    return abs(start + share * (end - start) - middle) <= tolerance
