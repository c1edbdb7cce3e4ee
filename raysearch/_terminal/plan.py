"""The plan of a search, as it is printed before a study starts."""

import logging
import math
from collections.abc import Sequence

from .._base.console import counted, duration, number
from .._search.confirmation import least_trainings
from .._search.plan import Plan
from .._space.grid import count_points, count_trials
from .._space.space import Space

log = logging.getLogger("raysearch")


def print_plan(space: Space, plan: Plan, earlier: int, slots: int | None) -> None:
    """Print the plan. `earlier` is the number of trials known from another study."""
    search, baseline = space.settings.search, space.defaults is not None
    length = "runs until its code ends" if space.endless else f"has {counted(space.steps, 'step')}"
    log.info("Budget: %s. A trial %s.", " or ".join(_limits(space)), length)
    if len(space.objectives) > 1:
        names = ", ".join(f"{name} ({mode})" for name, mode in space.objectives.items())
        log.info("Objectives: %s. The winner is the best in the first.", names)
    if space.constraints:
        log.info("Constraints: %s.", ", ".join(map(str, space.constraints)))
    log.info("Plan: %s", _rungs(space, plan))
    log.info("Proposals: %s.", ", then ".join(_sources(space, earlier)))
    if slots and slots > plan.most_pending:
        log.info(
            "At first only %d trials run with no score, so that later ones can learn from them.",
            plan.most_pending,
        )
    if not baseline:
        log.info("There is no baseline: some searched parameters have no default.")
    if plan.confirmations:
        log.info(
            "Confirmation: %s%s on %s, %s%s.",
            "the defaults and " if baseline else "",
            counted(plan.finalists, "finalist"),
            counted(search.confirm, "fresh seed"),
            counted(plan.confirmations, "full training"),
            ", or fewer if they take over a third of the time"
            if space.settings.budget.time
            else "",
        )
    elif search.confirm:
        needed = least_trainings(search.confirm, baseline)
        log.warning("Confirmation is skipped: it needs a budget of %d trainings.", needed)
    if search.sampler_name == "grid" and plan.trials < count_trials(space.tree, space.first):
        log.warning("The budget covers only a part of the grid. Raise it to try every point.")


def _limits(space: Space) -> list[str]:
    budget = space.settings.budget
    limits = [counted(budget.trials, "trial")] if budget.trials else []
    limits += [counted(budget.trainings, "full training")] if budget.trainings else []
    limits += [duration(budget.time)] if budget.time else []
    limits = limits or ["the whole grid"]
    limits += [] if budget.target is None else [f"{space.metric} {number(budget.target)}"]
    if budget.patience:
        limits.append(f"{budget.patience} trials with no improvement")
    return limits


def _rungs(space: Space, plan: Plan) -> str:
    stops = plan.pauses and plan.trials > (1 if space.defaults is None else 2)
    trials = "as many trials as the time allows"
    if math.isfinite(plan.trials):
        exact = plan.trials == plan.most_trials or not stops
        about = "up to " if space.settings.budget.time else "" if exact else "about "
        trials = about + counted(int(plan.trials), "trial")
    if not stops:
        return f"{trials}, none stopped early{' without `steps`' if space.endless else ''}."
    if space.endless:
        return f"{trials}. The best third is promoted at {_steps(plan.pauses[:3])}, and so on."
    judged = ", judged also by their averaged weights" if space.averages_weights else ""
    leaders = f"{plan.finishers} leaders reach" if plan.finishers > 1 else "leader reaches"
    return (
        f"{trials}. The best third is promoted at {_steps(plan.pauses)}{judged}. "
        f"The {leaders} step {space.steps} within the budget."
    )


def _sources(space: Space, earlier: int) -> list[str]:
    search, baseline = space.settings.search, space.defaults is not None
    sources = ["the defaults"] if baseline else []
    if given := len(space.first) - len(sources):
        sources.append(counted(given, "given point"))
    if search.sampler_name == "grid":
        return [*sources, f"a grid of {counted(count_points(space.tree), 'point')}"]
    sampler = f"the {search.sampler_name} sampler"
    if earlier:
        return [
            *sources,
            "the earlier study's winner",
            f"{sampler}, which knows its {earlier} trials",
        ]
    return [*sources, sampler]


def _steps(steps: Sequence[int]) -> str:
    *most, last = map(str, steps)
    return f"steps {', '.join(most)} and {last}" if most else f"step {last}"
