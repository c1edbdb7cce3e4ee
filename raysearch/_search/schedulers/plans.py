"""Lays out the plan of whichever scheduler a space has."""

import math
from dataclasses import replace

from ..._space.forks import FORKING, fork_steps
from ..._space.space import Space
from .opening import opening_space
from .plan import Plan, from_min_steps, plan_halving

_MOST_STOPS = 100
_USUAL_WIDTH = 5


def plan_search(space: Space) -> Plan:
    plan = plan_halving(space)
    if space.scheduler == "halving":
        return plan
    if space.scheduler not in FORKING:
        return replace(plan, rungs=from_min_steps(_stops_of_tune(space), space), entry=0)
    forks, steps = fork_steps(space, space.scheduler), space.steps
    defaults = 0 if space.defaults is None else 1
    free = (space.settings.budget.trainings or math.inf) - plan.confirmations - defaults
    if space.scheduler == "pbt":
        width = max(1, int(min(free, plan.most_trials / 2))) if math.isfinite(free) else 0
        trials = min(plan.most_trials, defaults + free * (1 + len(forks) / 4))
        return replace(
            plan, rungs=(*forks, steps), entry=0, forks=forks, width=width, trials=trials
        )
    short = opening_space(space)
    opening, width = plan_halving(short), _USUAL_WIDTH
    if trainings := short.settings.budget.trainings:
        left = free * steps - (trainings - defaults) * short.steps
        width = max(1, round(left / (steps - short.steps)))
    return replace(
        plan,
        rungs=(*opening.rungs, *forks[1:], steps),
        entry=opening.entry,
        trials=min(plan.most_trials, opening.trials + (width - 1) * len(forks)),
        most_pending=opening.most_pending,
        forks=forks,
        width=width,
    )


def _stops_of_tune(space: Space) -> tuple[int, ...]:
    """List the steps at which one of Ray Tune's schedulers is asked. A pause costs a little."""
    reports = math.ceil(space.steps / space.report_every)
    counts = list(range(1, reports, math.ceil(reports / _MOST_STOPS)))
    options = space.settings.search.scheduler_options
    if space.scheduler == "asha" and "time_attr" not in options:  # it decides at its rungs alone
        first, factor = options.get("grace_period", 1), options.get("reduction_factor", 4)
        rungs = (math.ceil(first * factor**k) for k in range(min(reports, _MOST_STOPS)))
        counts = sorted({count for count in rungs if count < reports})
    return (*(count * space.report_every for count in counts), space.steps)
