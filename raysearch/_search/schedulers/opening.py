"""The opening of a branching search, as a study of its own that ends at the first fork."""

import math
from dataclasses import replace
from typing import Any

from ..._base.nested import MISSING, dig, merge
from ..._space.forks import fork_steps, policy_of
from ..._space.params.points import complete_point
from ..._space.params.tree import Choice, build, values_in
from ..._space.space import Space
from ..._trainable.schedule import Schedule

_OPENING_SHARE = 0.55
"""The share of a branching search's budget that goes to halving, before the first fork."""
_PROBES = 20
"""The number of steps at which a policy's rate is compared with a linear decay."""
_MANY_UPDATES = 10**9
"""Stands for a count that is not known yet. Any length in a schedule ends before it."""


def opening_space(space: Space) -> Space:
    """Shorten the trials and the budget, and leave the policy out of the search."""
    settings, end = space.settings, fork_steps(space, "branching")[0]
    budget = settings.budget
    limits: dict[str, Any] = {"target": None}
    if budget.trainings:
        limits["trainings"] = opening_steps(space, budget.trainings * space.steps) / end
    if budget.trials:
        limits["trials"] = math.ceil(_OPENING_SHARE * budget.trials)
    changed = {
        "budget": budget.model_copy(update=limits),
        "search": settings.search.model_copy(update={"confirm": 0}),
    }
    tree = _with_late_decay(space, policy, end) if (policy := policy_of(space)) else space.tree
    return replace(space, steps=end, tree=tree, settings=settings.model_copy(update=changed))


def opening_steps(space: Space, total: float) -> float:
    """Return the opening's part of a budget in steps. The rest is a whole number of branches."""
    if math.isinf(total):
        return total
    branch = space.steps - fork_steps(space, "branching")[0]
    defaults = int(space.defaults is not None)
    for_search = total - defaults * space.steps
    branches = max(1, round((1 - _OPENING_SHARE) * for_search / branch))
    return total - (branches + defaults) * branch  # the defaults begin in the opening too


def _with_late_decay(space: Space, policy: Choice, start: int) -> dict[str, Any]:
    """Fix the policy at the listed one that is nearest to a linear decay, and delay it.

    The rate is then constant until `start`, so that no schedule looks good for decaying early.
    """

    imposed = space.settings.impose_schedule
    length = (imposed.updates or _MANY_UPDATES) if imposed else space.steps

    def block_of(option: str) -> dict[str, Any]:
        given = _nested(policy.path, option)
        return complete_point(space.tree, space.defaults, given)

    def distance(point: dict[str, Any]) -> float:
        schedule = Schedule.model_validate({"base_lr": 1} | dig(point, policy.path[:-1]))
        shares = [index / _PROBES for index in range(_PROBES)]
        rates = [schedule.lr(int(share * length), length) for share in shares]
        return math.dist([rate / schedule.base_lr for rate in rates], [1 - s for s in shares])

    point = min(map(block_of, policy.values), key=distance)
    option, values = dig(point, policy.path), values_in(space.tree, point)
    fixed = build((policy.branches or {}).get(option, {}), lambda leaf: values.get(leaf, MISSING))
    fixed |= {"policy": option}
    if dig(space.tree, (*policy.path[:-1], "delay")) is MISSING:
        fixed["delay"] = start / space.steps
    return merge(space.tree, _nested(policy.path[:-1], fixed))


def _nested(path: tuple[Any, ...], value: Any) -> Any:
    return {path[0]: _nested(path[1:], value)} if path else value
