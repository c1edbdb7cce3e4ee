"""The learning rate of a trial over its whole length, though it may have stopped early."""

import math
from collections import defaultdict

from .._study.trial import TrialRecord
from .._trainable.schedule import Schedule

Points = list[tuple[float, float]]

_POINTS = 100
_REPORTED_AS = ("lr", "learning_rate")


def rate_curve(trial: TrialRecord, steps: int) -> Points:
    """Its `schedule` block, if that agrees with what an optimiser applied; else what one did."""
    applied: dict[str, Points] = defaultdict(list)
    for report in trial.reports:
        for name, points in report.curves.items():
            if name.partition("/")[0] == "lr":
                applied[name] += points
        for name in _REPORTED_AS:
            if name in report.metrics:
                applied[f"reported {name}"].append((report.step - 1, report.metrics[name]))
    try:
        schedule = Schedule.model_validate(trial.params.get("schedule"))

        def follows(points: Points) -> bool:
            probes = points[:: 1 + len(points) // 5]
            return all(math.isclose(schedule.lr(int(x), steps), y, rel_tol=1e-4) for x, y in probes)

        if not applied or any(map(follows, applied.values())):
            places = sorted({round(k * (steps - 1) / _POINTS) for k in range(_POINTS + 1)})
            return [(step, schedule.lr(step, steps)) for step in places]
    except ValueError:  # there is no block, or the trainable's own defaults complete it
        pass
    return next(iter(applied.values()), [])
