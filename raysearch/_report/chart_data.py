"""The numbers behind the charts. The page's script draws them for the chosen metric and step."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from .._base.console import number
from .._space.params.tree import Choice
from .analysis.findings import Series
from .analysis.scales import positions
from .analysis.terms import LossTerms
from .data import Entry, Leaf, ReportData
from .family import family
from .series import TRAIN, Points, rate_curve, thinned, value_at

MOST_SCHEDULES = 300

ForkPoints = dict[int, list[dict[Leaf, Any]]]
"""Each fork's values at each compared step, by its number."""

_MOST_METRICS = 40
_POINTS_A_CURVE, _LEAST_POINTS, _POINTS_IN_ALL = 120, 8, 150_000


def metric_names(data: ReportData, series: Series) -> list[str]:
    """List the objectives, the constrained metrics, the other metrics and the training losses."""
    reported = dict.fromkeys(name for curves in series.values() for name in curves)
    ordered = data.study.declared_metrics + sorted(reported, key=lambda n: n.startswith(TRAIN))
    return [name for name in dict.fromkeys(ordered) if name in reported]


def chart_data(
    data: ReportData, series: Series, leaves: Sequence[Leaf], terms: LossTerms
) -> dict[str, Any]:
    """Return plain JSON. Metrics and parameters are lists, since their names may be any text."""
    study, entries = data.study, data.entries
    names = metric_names(data, series)
    names = [n for i, n in enumerate(names) if i < _MOST_METRICS or n in terms.weights.values()]
    most_points = _POINTS_IN_ALL // max(1, len(entries) * len(names))
    most_points = min(max(most_points, _LEAST_POINTS), _POINTS_A_CURVE)
    reached, spent = data.training_spent()
    front = {trial.number for trial in study.front} if len(study.objectives) > 1 else set()
    with_rates = {entry.trial.number for entry in entries[:: _stride(entries)]}

    scored = set(names) - (set(terms.names) - set(study.objectives))

    def scores(entry: Entry, step: int) -> list[float | None] | None:
        """Take metrics from the report that gave the score by then, and loss terms at `step`."""
        if not (report := data.report_at(entry, step)):
            return None
        values = report.values | entry.trial.metrics if step >= study.steps else report.values
        curves = series[entry.trial.number]
        return _short(
            values[name]
            if name in values and name in scored
            else value_at(curves.get(name, []), step)
            for name in names
        )

    def describe(entry: Entry) -> dict[str, Any]:
        trial, role = entry.trial, data.role(entry.trial)
        curves, most = series[trial.number], _POINTS_A_CURVE if role else most_points
        has_rate = role or trial.number in with_rates
        return {
            "number": trial.number,
            "role": role,
            "place": round(entry.place, 4),
            "step": trial.steps,
            "from": entry.record.inherited,
            "forks": [stage["step"] for stage in trial.recipe[1:]] if role else [],
            "complete": entry.complete,
            "broken": entry.record.broken,
            "feasible": trial.feasible,
            "front": trial.number in front,
            "spent": round(reached.get(entry.record.name, 0), 4),
            "curves": [_columns(thinned(curves.get(name, []), most)) for name in names],
            "scores": [scores(entry, step) for step in data.compared_steps],
            "rate": _columns(rate_curve(entry.record, study.steps) if has_rate else []),
        }

    forks = {
        entry.trial.number: [data.point_at(entry, step) for step in data.compared_steps]
        for entry in entries
        if entry.record.parent is not None
    }
    limits = {each.metric: [each.min, each.max] for each in study.constraints}
    return {
        "metrics": [
            {
                "name": name,
                "mode": study.objectives.get(name),
                "limits": _short(limits.get(name, [])),
            }
            for name in names
        ],
        "steps": data.compared_steps,
        "spent": spent,
        "leaders": [entry.trial.number for _, entry in data.leaders_in_turn()],
        "parameters": [_parameter(leaf, entries, forks) for leaf in leaves],
        "weights": [
            [leaves.index(weight), names.index(term)]
            for weight, term in terms.weights.items()
            if term
        ],
        "family": family(data),
        "trials": [describe(entry) for entry in entries],
    }


def _stride(entries: Sequence[Entry]) -> int:
    return math.ceil(len(entries) / MOST_SCHEDULES) or 1


def _parameter(leaf: Leaf, entries: Sequence[Entry], forks: ForkPoints) -> dict[str, Any]:
    """Describe a parameter's axis, and each trial's place on it. One without it has None.

    A fork has a place at each compared step, and those are listed apart.
    """
    points = [entry.values for entry in entries] + [p for each in forks.values() for p in each]
    known = [point[leaf] for point in points if leaf in point]
    found, ticks = positions(leaf, known)
    places = iter(_short(found))
    marks = iter([[next(places), number(p[leaf])[:60]] if leaf in p else None for p in points])
    return {
        "name": leaf.name,
        "options": isinstance(leaf, Choice),
        "ticks": [*ticks.items()],
        "marks": [*islice(marks, len(entries))],
        "forks": {trial: [*islice(marks, len(each))] for trial, each in forks.items()},
    }


def _columns(points: Points) -> list[list[float | None]]:
    return [[x for x, _ in points], _short(y for _, y in points)]


def _short(values: Iterable[float | None]) -> list[float | None]:
    return [None if v is None or not math.isfinite(v) else float(f"{v:.6g}") for v in values]
