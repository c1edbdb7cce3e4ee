"""The plan of a search, as it is printed before a study starts."""

import logging
import math
import re
from collections.abc import Sequence

from .._base.console import counted, duration, number
from .._base.nested import dotted
from .._search.confirmation import least_trainings
from .._search.schedulers.plan import Plan
from .._space.code_kind import CodeKind
from .._space.forks import varied_by_forks, why_auto_halves
from .._space.params.grid import count_points, count_trials
from .._space.params.tree import searched
from .._space.space import Space

log = logging.getLogger("raysearch")

_MOST_STEPS = 6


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
    log.info("Scheduler: %s.", _scheduler(space))
    log.info("Plan: %s", _rungs(space, plan))
    log.info("Proposals: %s.", ", then ".join(_sources(space, earlier)))
    if (imposed := space.settings.impose_schedule) and not imposed.updates:
        run = "2 steps, or a whole run if these differ in length"
        log.info(
            "Counting the program's updates takes %s, once and outside the budget.",
            run if space.steps > 2 and not space.endless else "a whole run",
        )
    if slots and slots > plan.most_pending:
        log.info(
            "At first only %d trials run with no score, so that later ones can learn from them.",
            plan.most_pending,
        )
    if space.searches_nothing:
        log.warning(
            "Nothing is searched, so one trial runs. To search a parameter, give it a range, as in "
            "lr: {loguniform: [1e-4, 1e-1]}."
        )
    if space.kind is CodeKind.OBJECTIVE:
        log.info(
            "The objective's score is the value that it returns (%s). A trial is stopped early "
            "only where it calls should_prune.",
            ", ".join(f"{name}: {mode}" for name, mode in space.objectives.items()),
        )
    elif not baseline:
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
        log.warning(
            "Confirmation is skipped: it needs a budget of %d trainings. Run `raysearch confirm` "
            "afterwards, which needs none.",
            needed,
        )
    for name in dict.fromkeys(dotted(leaf.path) for leaf, _ in searched(space.tree)):
        if re.search(r"(^|[._-])(seed|fold)$", name, re.IGNORECASE):
            log.warning(
                "%s is searched, so the luckiest value will win. For a mean over its values, fix "
                "it, and afterwards run `raysearch confirm STUDY --over %s=A,B,C`.",
                *(name, name),
            )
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


def _scheduler(space: Space) -> str:
    name = _short(space.scheduler)
    if space.settings.search.scheduler_name != "auto":
        return name
    if name == "branching":
        return f"{name}, chosen by auto, since trials can fork"
    return f"{name}, chosen by auto, since {why_auto_halves(space) or 'the study began with it'}"


def _short(name: str) -> str:
    """Leave out the file of an object that was given in Python."""
    return name.rpartition(":")[2]


def _rungs(space: Space, plan: Plan) -> str:
    stops = plan.pauses and plan.trials > (1 if space.defaults is None else 2)
    trials = "as many trials as the time allows"
    if math.isfinite(plan.trials):
        exact = (plan.trials == plan.most_trials or not stops) and not plan.forks
        about = "up to " if space.settings.budget.time else "" if exact else "about "
        trials = about + counted(int(plan.trials), "trial")
    if not stops:
        return f"{trials}, none stopped early{' without `steps`' if space.endless else ''}."
    if space.endless:
        return f"{trials}. The best are promoted at {_steps(plan.pauses[:3])}, and so on."
    judged = ", judged also by their averaged weights" if space.averages_weights else ""
    if space.scheduler == "pbt":
        population = f"A population of {plan.width}" if plan.width else "A population"
        return (
            f"{trials}. {population} trains side by side{judged}. At {_steps(plan.forks)}, its "
            "worst quarter are replaced with forks of its best."
        )
    if space.scheduler == "branching":
        ways = (
            "as widely as the time allows" if space.settings.budget.time else f"{plan.width} ways"
        )
        return (
            f"{trials}. Halving finds the leader by step {plan.forks[0]}{judged}. At "
            f"{_steps(plan.forks)}, the leader branches {ways}, with changes in "
            f"{', '.join(varied_by_forks(space))}."
        )
    if space.scheduler != "halving":
        return f"The scheduler may stop a trial at {_steps(plan.pauses)}{judged}."
    if space.lacks_resume:
        return (
            f"{trials}. The best are promoted at {_steps(plan.pauses)}. With no `resume`, a trial "
            "cannot wait there for rivals, so more of them go on, and the budget may buy far fewer."
        )
    leaders = f"{plan.finishers} leaders reach" if plan.finishers > 1 else "leader reaches"
    return (
        f"{trials}. The best are promoted at {_steps(plan.pauses)}{judged}, and more of them if "
        f"early scores prove misleading. The {leaders} step {space.steps} within the budget."
    )


def _sources(space: Space, earlier: int) -> list[str]:
    search, baseline = space.settings.search, space.defaults is not None
    sources = ["the defaults"] if baseline else []
    if given := len(space.first) - len(sources):
        sources.append(counted(given, "given point"))
    if search.sampler_name == "grid":
        return [*sources, f"a grid of {counted(count_points(space.tree), 'point')}"]
    sampler = f"the {_short(search.sampler_name)} sampler"
    if earlier:
        return [
            *sources,
            "the earlier study's winner",
            f"{sampler}, which knows its {earlier} trials",
        ]
    return [*sources, sampler]


def _steps(steps: Sequence[int]) -> str:
    *most, last = map(str, steps)
    if len(most) > _MOST_STEPS:
        return f"steps {', '.join(most[:_MOST_STEPS])} and so on to {last}"
    return f"steps {', '.join(most)} and {last}" if most else f"step {last}"
