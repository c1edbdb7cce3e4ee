"""Lays out a search from its budget: the rungs, and what the budget should buy."""

import math
from dataclasses import dataclass
from itertools import pairwise

from ..._space.params.grid import count_trials
from ..._space.space import Space
from ..budget import count_front
from ..confirmation import count_finalists, count_runs
from .rungs import ETA
from .trust import promoted_share

_MOST_CUTS, _ENDLESS_CUTS = 5, 8
_AMPLE_PROPOSALS = 200
_PENDING_SHARE, _LEAST_PENDING = 1 / 4, 4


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


def plan_halving(space: Space) -> Plan:
    budget, search, steps = space.settings.budget, space.settings.search, space.steps
    baseline, trainings = space.defaults is not None, budget.trainings or math.inf
    most = budget.trials or math.inf
    if search.sampler_name == "grid":
        most = min(most, count_trials(space.tree, space.first))
    finalists = count_finalists(search.confirm, baseline, trainings)
    confirmations = count_runs(search.confirm, baseline, finalists)
    defaults, finishers = 1 if baseline else 0, max(1, finalists)
    if len(space.objectives) > 1:
        finishers = max(finishers, count_front(trainings - confirmations, most))
    lay_out = _endless_rungs if space.endless else _rungs
    rungs = lay_out(steps, space.report_every) if search.early_stopping else (steps,)
    rungs, trusted = from_min_steps(rungs, space), trusted_budget(space)
    promoted = 1 / ETA if trusted is None else promoted_share([], trusted)

    def affords(entry: int) -> float:
        # The last proposal needs room to be finished.
        spare = trainings - confirmations - defaults - finishers
        if spare < 0:
            return defaults + finalists
        return defaults + finishers + spare * steps / _mean_steps(rungs[entry:], promoted)

    # A later rung judges better. Trials enter at the latest that still buys enough of them, if
    # the rungs after it can narrow those down to one. What time buys is not known beforehand.
    wanted, entry = min(most, _AMPLE_PROPOSALS), 0
    while not (budget.time or space.endless) and entry < len(rungs) - 2:
        if affords(entry + 1) < wanted or wanted >= ETA ** (len(rungs) - 1 - entry):
            break
        entry += 1
    trials = min(most, affords(entry))
    share = int(_PENDING_SHARE * trials) if math.isfinite(trials) else 0
    return Plan(
        rungs=rungs,
        entry=entry,
        share=promoted,
        most_trials=most,
        trials=trials,
        finalists=finalists,
        finishers=finishers,
        confirmations=confirmations,
        most_pending=max(_LEAST_PENDING, share) if search.learns else math.inf,
    )


def trusted_budget(space: Space) -> float | None:
    """Return the trainings by which the share promoted is set, or None if that is a fixed third.

    It is fixed where rungs are ranked by more than the score, or lie too far apart to compare.
    """
    return None if space.has_trade_offs or space.endless else space.settings.budget.trainings or 1


def from_min_steps(rungs: tuple[int, ...], space: Space) -> tuple[int, ...]:
    """Replace the rungs before `search.min_steps` with one at the first report that is not."""
    least, every = space.settings.search.min_steps or 0, space.report_every
    if least <= rungs[0]:
        return rungs
    first = min(math.ceil(least / every) * every, space.steps)
    return (first, *(step for step in rungs if step > first))


def _rungs(steps: int, every: int) -> tuple[int, ...]:
    """Place rungs at reports 1, 2, 4 and so on up to half of the trial, and at its end."""
    early = [every << k for k in range(steps.bit_length()) if k == 0 or 2 * (every << k) <= steps]
    return (*(step for step in early[-_MOST_CUTS:] if step < steps), steps)


def _endless_rungs(steps: int, every: int) -> tuple[int, ...]:
    """Place rungs at reports 1, 3, 9 and so on, for code whose end is not known."""
    return (*(every * ETA**k for k in range(_ENDLESS_CUTS) if every * ETA**k < steps), steps)


def _mean_steps(rungs: tuple[int, ...], share: float) -> float:
    """Return what a trial costs on average, when this share of each rung is promoted."""
    return sum((b - a) * share**level for level, (a, b) in enumerate(pairwise((0, *rungs))))
