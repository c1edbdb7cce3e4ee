"""Lays out a search from its space and its budget, before any trial runs."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from ..._space.forks import fork_steps
from ..._space.params.grid import count_trials
from ..._space.space import Space
from ..budget import REDUCTION_FACTOR, count_front
from ..confirmation import count_finalists, count_runs
from .opening import opening_space
from .rung_steps import halving_rungs, pruner_rungs
from .trust import promoted_share

REPLACED_SHARE = 0.25
"""The share of its population that population-based training replaces at each fork."""

_AMPLE_TRIALS = 200
"""Beyond so many trials, judging each at a later rung is worth more than starting further ones."""
_PENDING_SHARE, _LEAST_PENDING = 1 / 4, 4
"""The share of the trials, and the least number, that may be proposed before any has a score."""
_WIDTH_IN_TIME = 5
"""The branches that are expected under a budget of time, before the pace is known."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    rungs: tuple[int, ...]
    """The steps at which trials are ranked; the last is full length. No budget moves them."""
    entry: int
    """The index of the rung at which a new trial first pauses."""
    share: float
    """The share of a rung that is expected to be promoted."""
    most_trials: float
    """The limit of `budget.trials` or of a grid, or infinity."""
    trials: float
    """About how many the budget buys. Infinite if only time bounds the study."""
    finalists: int
    finishers: int
    """How many trials besides the defaults are to reach full length. Time may allow fewer."""
    confirmations: int
    """The number of confirmation runs. A time budget may allow fewer."""
    most_pending: float
    """How many trials may run with no score yet, until more than that have one."""
    forks: tuple[int, ...] = ()
    """The rungs at which trials fork."""
    width: int = 0
    """About how many trials run side by side between two of those."""

    @property
    def pauses(self) -> tuple[int, ...]:
        return self.rungs[self.entry : -1]

    @property
    def steps_per_trial(self) -> float:
        return _mean_steps(self.rungs[self.entry :], self.share)


def plan_search(space: Space) -> Plan:
    """Return the plan of whichever scheduler the space has."""
    match space.scheduler:
        case "halving":
            return plan_halving(space)
        case "branching":
            return _plan_branching(space)
        case "pbt":
            return _plan_population(space)
    return replace(plan_halving(space), rungs=pruner_rungs(space), entry=0)


def plan_halving(space: Space) -> Plan:
    budget, search, steps = space.settings.budget, space.settings.search, space.steps
    has_defaults, trainings = space.defaults is not None, budget.trainings or math.inf
    most_trials = budget.trials or math.inf
    if search.sampler_name == "grid" or space.searches_nothing:
        most_trials = min(most_trials, count_trials(space.tree, space.first))
    finalists = count_finalists(search.confirm, has_defaults, trainings)
    confirmations = count_runs(search.confirm, has_defaults, finalists)
    defaults, finishers = int(has_defaults), max(1, finalists)
    if len(space.objectives) > 1:
        finishers = max(finishers, count_front(trainings - confirmations, most_trials))
    rungs, trusted = halving_rungs(space), trusted_budget(space)
    promoted = 1 / REDUCTION_FACTOR if trusted is None else promoted_share([], trusted)

    def trials_bought(entry: int) -> float:
        # The last proposal needs room to be finished.
        spare = trainings - confirmations - defaults - finishers
        if spare < 0:
            return defaults + finalists
        return defaults + finishers + spare * steps / _mean_steps(rungs[entry:], promoted)

    # A later rung judges better. Trials enter at the latest that still buys enough of them, if
    # the rungs after it can narrow those down to one. What time buys is not known beforehand.
    wanted, entry = min(most_trials, _AMPLE_TRIALS), 0
    while not (budget.time or space.endless) and entry < len(rungs) - 2:
        if trials_bought(entry + 1) < wanted or wanted >= REDUCTION_FACTOR ** (
            len(rungs) - 1 - entry
        ):
            break
        entry += 1
    trials = min(most_trials, trials_bought(entry))
    pending = int(_PENDING_SHARE * trials) if math.isfinite(trials) else 0
    return Plan(
        rungs=rungs,
        entry=entry,
        share=promoted,
        most_trials=most_trials,
        trials=trials,
        finalists=finalists,
        finishers=finishers,
        confirmations=confirmations,
        most_pending=max(_LEAST_PENDING, pending) if search.learns else math.inf,
    )


def trusted_budget(space: Space) -> float | None:
    """Return the trainings by which the share promoted is set, or None if that is a fixed third.

    It is fixed where rungs are ranked by more than the score, or lie too far apart to compare.
    """
    return None if space.has_trade_offs or space.endless else space.settings.budget.trainings or 1


def _plan_branching(space: Space) -> Plan:
    plan, forks = plan_halving(space), fork_steps(space, "branching")
    shortened = opening_space(space)
    opening, width = plan_halving(shortened), _WIDTH_IN_TIME
    if short_trainings := shortened.settings.budget.trainings:
        opening_steps = (short_trainings - int(space.defaults is not None)) * shortened.steps
        steps_left = _free_trainings(space, plan) * space.steps - opening_steps
        width = max(1, round(steps_left / (space.steps - forks[0])))
    return replace(
        plan,
        rungs=(*opening.rungs, *forks[1:], space.steps),
        entry=opening.entry,
        trials=min(plan.most_trials, opening.trials + (width - 1) * len(forks)),
        most_pending=opening.most_pending,
        forks=forks,
        width=width,
    )


def _plan_population(space: Space) -> Plan:
    plan, forks = plan_halving(space), fork_steps(space, "pbt")
    members, trials_per_member = _free_trainings(space, plan), 1 + len(forks) * REPLACED_SHARE
    # Forks count as trials, and make up as much as half of them.
    width = max(1, int(min(members, plan.most_trials / 2))) if math.isfinite(members) else 0
    trials = min(plan.most_trials, int(space.defaults is not None) + members * trials_per_member)
    rungs = (*forks, space.steps)
    return replace(plan, rungs=rungs, entry=0, forks=forks, width=width, trials=trials)


def _free_trainings(space: Space, plan: Plan) -> float:
    """Return the trainings of the budget that neither the defaults nor confirmation take."""
    trainings = space.settings.budget.trainings or math.inf
    return trainings - plan.confirmations - int(space.defaults is not None)


def _mean_steps(rungs: tuple[int, ...], share: float) -> float:
    """Return what a trial costs on average, when this share of each rung is promoted."""
    return sum((b - a) * share**level for level, (a, b) in enumerate(pairwise((0, *rungs))))
