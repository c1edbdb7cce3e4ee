"""A trial's curves: its metrics, its training losses and its learning rate."""

import math
from collections import defaultdict
from collections.abc import Sequence

from .._space.recipe import stage_at
from .._study.trial import TrialRecord
from .._trainable.schedule import Schedule

Points = list[tuple[float, float]]

TRAIN = "train/"
"""The prefix of the curves that hold what a class's `step` returns."""

_RATE_POINTS = 100
_RATE_NAMES = ("lr", "learning_rate")


def series_of(trial: TrialRecord) -> dict[str, Points]:
    """Return each metric and each training loss, by step."""
    series: dict[str, Points] = defaultdict(list)
    for report in trial.reports:
        for name, value in report.values.items():
            series[name].append((report.step, value))
        for name, points in report.curves.items():
            if name.startswith(TRAIN) and name not in report.metrics:
                series[name] += points
    return dict(series)


def value_at(points: Points, step: float) -> float | None:
    """Return the last value at or before `step`, if that is a finite number."""
    value = next((y for x, y in reversed(points) if x <= step), math.nan)
    return value if math.isfinite(value) else None


def thinned(points: Sequence[tuple[float, float]], most: int) -> Points:
    """Return about `most` evenly spread points, with the first and the last."""
    return [*points[: -1 : math.ceil(len(points) / most) or 1], *points[-1:]]


def rate_curve(trial: TrialRecord, steps: int) -> Points:
    """Return a trial's learning rate over its full length, though it may have stopped early.

    That is its `schedule` block if an optimiser followed it, and else the rate that one applied.
    """
    applied: dict[str, Points] = defaultdict(list)
    for report in trial.reports:
        for name, points in report.curves.items():
            if name.partition("/")[0] == "lr":
                applied[name] += points
        for name in _RATE_NAMES:
            if name in report.metrics:
                applied[f"reported {name}"].append((report.step - 1, report.metrics[name]))
    try:
        schedules = {
            s.step: Schedule.model_validate(s.params.get("schedule")) for s in trial.stages
        }

        def rate(step: int) -> float:
            return schedules[stage_at(trial.stages, step).step].lr(step, steps)

        def follows(points: Points) -> bool:
            probes = points[:: 1 + len(points) // 5]  # five or so
            return all(math.isclose(rate(int(x)), y, rel_tol=1e-4) for x, y in probes)

        if not applied or any(map(follows, applied.values())):
            shares = (k / _RATE_POINTS for k in range(_RATE_POINTS + 1))
            places = sorted({round(share * (steps - 1)) for share in shares})
            return [(step, rate(step)) for step in places]
    except ValueError:  # there is no block, or the trainable's own defaults complete it
        pass
    return next(iter(applied.values()), [])
