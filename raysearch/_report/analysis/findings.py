"""Gathers what the trials show: importance for each objective, and what the loss weights did."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from ..._base.console import number
from ..._base.nested import MISSING, dig
from ..._space.params.tree import Range
from ..._study.results.study import Trial
from ..data import Entry, Leaf, ReportData
from ..series import Points, value_at
from .importance import Importance, measure_importance
from .scales import from_share, ordered_options
from .terms import LossTerms

Series = Mapping[int, Mapping[str, Points]]
"""The curves of each trial, by its number."""

_TERM_LOG_FACTOR = math.log(100)
"""Each term is one more chance of a false finding, so it takes more evidence than the score."""
_SURE = 0.95


@dataclass(frozen=True)
class WeightEffect:
    """What a searched loss weight did to its term and to the score."""

    weight: Leaf
    term: str | None
    settings: dict[str, tuple[str, float | None]]
    """For the winner and the defaults: the weight's course, and the term at the end of training."""
    direction: str | None
    """What more weight does to the term: lowers or raises. None without evidence."""
    share: float | None
    """The share of the ranking that the weight explains. None without evidence."""


def importance_for(data: ReportData, metric: str) -> Importance | None:
    entries = [entry for entry in data.entries_by(metric) if entry.record.parent is None]
    return measure_importance(data.leaves, [e.values for e in entries], [e.place for e in entries])


def weight_effects(
    data: ReportData, series: Series, terms: LossTerms, importance: Importance | None
) -> list[WeightEffect]:
    """Say for each loss weight what it did to its own term, and to the score."""
    named = {"winner": data.winner, "defaults": data.entry(data.study.complete_baseline)}

    def last_value(entry: Entry, term: str | None) -> float | None:
        return value_at(series[entry.trial.number].get(term or "", []), math.inf)

    return [
        WeightEffect(
            weight=weight,
            term=term,
            settings={
                role: (_course(entry.trial, weight), last_value(entry, term))
                for role, entry in named.items()
                if entry and dig(entry.trial.params, weight.path) is not MISSING
            },
            direction=_direction(data, series, weight, term) if term else None,
            share=importance.shares.get(weight) if importance else None,
        )
        for weight, term in terms.weights.items()
    ]


def _course(trial: Trial, weight: Leaf) -> str:
    """Give a value, or each one that a recipe gives it, as in "7.5, then 11 from step 320"."""
    stages = trial.recipe or [{"step": 0, "params": trial.params}]
    runs = groupby(stages, key=lambda stage: number(dig(stage["params"], weight.path, None)))
    (first, _), *later = ((value, next(run)["step"]) for value, run in runs)
    return ", then ".join([first, *(f"{value} from step {step}" for value, step in later)])


def _direction(data: ReportData, series: Series, weight: Leaf, term: str) -> str | None:
    """Compare the term at the first rung, which trials reach whether or not they do well."""
    points, outcomes = [], []
    for entry in data.entries:
        value = value_at(series[entry.trial.number].get(term, []), data.rungs[0])
        if entry.values and value is not None and data.report_at(entry, data.rungs[0]):
            points.append(entry.values)
            outcomes.append(value)
    found = measure_importance(data.leaves, points, outcomes)
    if not found or weight not in found.shares or found.log_factors[weight] < _TERM_LOG_FACTOR:
        return None
    ends = (
        [from_share(weight, 0.1), from_share(weight, 0.9)]
        if isinstance(weight, Range)
        else [ordered_options(weight)[0], ordered_options(weight)[-1]]
    )
    others = next(point for point in points if weight in point)
    low, high = found.model.draw_along(found.lengths, weight, ends, others).T
    if (high < low).mean() >= _SURE:
        return "lowers"
    return "raises" if (high > low).mean() >= _SURE else None
