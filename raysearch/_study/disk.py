"""Estimates the disk that a study's checkpoints will take."""

import math

from .._kit.user_code import find_trainable
from .._search.confirmation import count_finalists
from .._search.halving import ETA, expected_steps, plan_rungs
from .._space.space import Space


def estimate_bytes(space: Space) -> int | None:
    """At the study's fullest. None if the trainable does not say, or only time bounds the study."""
    budget, search, kept = space.settings.budget, space.settings.search, space.settings.checkpoints
    sizes = find_trainable(space.settings.trainable).checkpoint_bytes(space.example)
    if not sizes or not (budget.trials or budget.trainings):
        return None
    weights, resume = sizes
    rungs = plan_rungs(space.steps, space.report_every, search.early_stopping)
    trainings, each = budget.trainings or math.inf, expected_steps(rungs)
    finalists = count_finalists(search.confirm, True, trainings)
    confirmations = (finalists + 1) * search.confirm if finalists else 0
    # One training goes to the defaults, and about one to finishing the leader.
    trials = min(
        budget.trials or math.inf, 2 + max(0, trainings - confirmations - 2) * space.steps / each
    )
    # A paused trial keeps its checkpoint whatever keep_trials says, until the study ends.
    paused = max(0, trials - 2) * (1 - 1 / ETA ** (len(rungs) - 1))
    complete = min(trials - paused + confirmations, kept.keep_trials or math.inf)
    if kept.keep == "all":
        files = (paused * each + complete * space.steps) / space.report_every
    else:
        files = paused + complete
    return round(files * weights + paused * resume + 2 * (weights + resume))  # one trial runs
