"""What a space lets a fork change, and which scheduler it gets."""

import math
import re
from typing import Any

from .._base.errors import suggest
from .._base.nested import dig, dotted, within
from .._trainable.schedule import Schedule
from .models import types_at
from .params.tree import Choice, Range, searched
from .space import Space
from .yaml.document import Document

FORKING = ("branching", "pbt")

_BRANCHING_AT, _PBT_AT = (0.4, 0.6, 0.8), (0.2, 0.4, 0.6, 0.8)
_AUTO_LEAST_TRAININGS = 4


def fork_steps(space: Space, scheduler: str) -> tuple[int, ...]:
    """Return the steps at which trials fork: the reports nearest to the fifths of the length."""
    if scheduler == "pbt":
        return _reports_at(space, _PBT_AT)
    return _reports_at(space, _BRANCHING_AT)[: 1 if favours_low_rates(space) else None]


def favours_low_rates(space: Space) -> bool:
    """Say whether forks change a schedule, and no averaged weights are there to judge them by.

    Before a trial's end, a lower rate then looks better than it is. So branching forks only once,
    to higher rates, and compares its forks at full length.
    """
    blocks = {leaf.path[:-1] for leaf, _ in searched(space.tree)}
    return not space.averages_weights and any(_is_forkable_schedule(space, b) for b in blocks)


def is_base_rate(space: Space, leaf: Range | Choice) -> bool:
    return leaf.path[-1] == "base_lr" and _is_forkable_schedule(space, leaf.path[:-1])


def _reports_at(space: Space, shares: tuple[float, ...]) -> tuple[int, ...]:
    reports, every = math.ceil(space.steps / space.report_every), space.report_every
    steps = sorted({round(share * reports) * every for share in shares})
    return tuple(s for s in steps if (space.settings.search.min_steps or 1) <= s < space.steps)


def policy_of(space: Space) -> Choice | None:
    """Return the choice of learning-rate policies, if there is one that a fork may change."""
    for leaf, when in searched(space.tree):
        is_policy = isinstance(leaf, Choice) and leaf.path[-1] == "policy" and not when
        if is_policy and _is_forkable_schedule(space, leaf.path[:-1]):
            assert isinstance(leaf, Choice)
            return leaf
    return None


def choose_scheduler(document: Document, space: Space) -> str:
    """Resolve `auto`. Raise `InputError` for a scheduler that cannot serve this space."""
    _check_forkable(document, space)
    name = space.settings.search.scheduler_name
    if name == "auto":
        return "halving" if why_auto_halves(space) else "branching"
    if reason := why_not(space, name):
        raise document.error(
            ("search", "scheduler"), f"{name} cannot run here: {reason}. Or remove this key."
        )
    return name


def why_not(space: Space, scheduler: str) -> str | None:
    """Say why a scheduler cannot serve a space, with the way out, or return None."""
    settings = space.settings
    if scheduler == "halving":
        return None
    if space.has_trade_offs:
        return "it ranks by one number. Remove the constraints and the further objectives"
    if space.endless:
        return "the length of a trial is not known. Give `steps`"
    if not settings.search.early_stopping:
        return "it stops trials early. Remove search.early_stopping"
    if scheduler != "branching" and settings.budget.patience:
        return "it has no rungs to measure patience by. Remove budget.patience"
    if scheduler not in FORKING:
        return None
    if space.lacks_resume:
        return "a program is forked only if it can resume. Give the words for that in `resume`"
    if not varied_by_forks(space):
        key = "search.forkable" if space.kind.has_own_loop else "the class's `forkable`"
        return f"no searched parameter may change within a run. Name those that may in {key}"
    if settings.search.sampler_name == "grid":
        return "forks would leave the grid. Use another search.sampler"
    if not fork_steps(space, scheduler):
        return "a trial has no report to fork at. Lower report_every or search.min_steps"
    return None


def why_auto_halves(space: Space) -> str | None:
    """Say why `auto` does not branch, or return None. It branches where that measures better."""
    budget = space.settings.budget
    if reason := why_not(space, "branching"):
        return re.sub("^it ", "branching ", reason.partition(". ")[0])
    if len(_reports_at(space, _BRANCHING_AT)) < len(_BRANCHING_AT):
        return "branching needs a report at each fifth of a trial"
    if budget.trials or (budget.trainings or math.inf) < _AUTO_LEAST_TRAININGS:
        return f"branching needs a budget of time, or of {_AUTO_LEAST_TRAININGS} trainings or more"
    return None


def varied_by_forks(space: Space) -> list[str]:
    """Return the forkable parameters and blocks that the space searches."""
    names = [dotted(leaf.path) for leaf, _ in searched(space.tree)]
    return [block for block in space.forkable if any(within(name, [block]) for name in names)]


def _is_forkable_schedule(space: Space, path: tuple[Any, ...]) -> bool:
    is_schedule = any(issubclass(kind, Schedule) for kind in types_at(space.spec.Params, path))
    return is_schedule and within(dotted(path), space.forkable)


def _check_forkable(document: Document, space: Space) -> None:
    at, given = ("search", "forkable"), space.settings.search.forkable or ()
    if given and space.lacks_resume:
        raise document.error(
            at, 'a fork starts from a checkpoint. Add, say, resume: [--resume, "${checkpoint}"].'
        )
    names = [dotted(leaf.path) for leaf, _ in searched(space.tree)]
    for name in given:
        known = any(within(each, [name]) for each in names)
        if not known and dig(space.tree, name.split("."), None) is None:
            raise document.error(at, f"there is no parameter '{name}'. {suggest(name, names)}")
        if within(name, space.spec.scored_on):
            raise document.error(at, f"{name} decides what a score means. Remove it.")
