"""Estimates the disk that a study's checkpoints will take."""

import math

from .._kit.user_code import find_trainable
from .._search.halving import ETA
from .._search.plan import plan_search
from .._space.space import Space


def estimate_bytes(space: Space) -> int | None:
    """At the study's fullest. None if the trainable does not say, or only time bounds the study."""
    plan, kept = plan_search(space), space.settings.checkpoints
    sizes = find_trainable(space.settings.trainable).checkpoint_bytes(space.example)
    if not sizes or math.isinf(plan.trials):
        return None
    weights, resume = sizes
    # A paused trial keeps its checkpoint whatever keep_trials says, until the study ends.
    paused = max(0, plan.trials - 2) * (1 - 1 / ETA ** len(plan.pauses))
    complete = min(plan.trials - paused + plan.confirmations, kept.keep_trials or math.inf)
    if kept.keep == "all":
        files = (paused * plan.steps_per_trial + complete * space.steps) / space.report_every
    else:
        files = paused + complete
    return round(files * weights + paused * resume + 2 * (weights + resume))  # one trial runs
