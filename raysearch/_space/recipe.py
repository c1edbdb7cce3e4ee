"""A recipe: the parameters of a trial whose values change as it trains."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from .._base.nested import dotted, flatten, with_value, within
from .._trainable.trainable import Trainable
from .models import problems
from .settings import Change
from .yaml.document import Document


@dataclass(frozen=True)
class Stage:
    """All parameters of a trial, from a step on. The names of its fields are stored keys."""

    step: int
    params: dict[str, Any]


Recipe = tuple[Stage, ...]
"""Empty if the values never change. Otherwise the first stage is at step 0."""


def extended(recipe: Recipe, params: dict[str, Any], stage: Stage) -> Recipe:
    """Return the recipe of a fork, given its parent's recipe and latest parameters."""
    earlier = [each for each in recipe or [Stage(0, params)] if each.step < stage.step]
    return (*earlier, stage)


def up_to(recipe: Recipe, params: dict[str, Any], step: int) -> tuple[dict[str, Any], Recipe]:
    """Return the last values and the recipe of a trial as they stood at its report of `step`."""
    stages = tuple(stage for stage in recipe if stage.step < step)
    if len(stages) in (0, len(recipe)):
        return params, recipe
    return stages[-1].params, stages if len(stages) > 1 else ()


def postponed(recipe: Recipe, step: int) -> Recipe:
    """Return a recipe whose change at `step` comes a step later, unless the next one is there."""
    later = {stage.step + (stage.step == step): stage.params for stage in recipe}
    return tuple(Stage(start, params) for start, params in later.items())


def stage_at(recipe: Recipe, step: int) -> Stage:
    """Return the stage that makes the update of this number."""
    return next(stage for stage in reversed(recipe) if stage.step <= step)


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that differ, by dotted name. One that `new` lacks is None."""
    before, after = flatten(old), flatten(new)
    return {name: after.get(name) for name in after | before if before.get(name) != after.get(name)}


def written(recipe: Recipe, steps: int) -> list[dict[str, Any]]:
    """Return the `recipe` key of a file whose `params` are those of the first stage."""
    return [
        {"at": new.step / steps, "params": changes(old.params, new.params)}
        for old, new in pairwise(recipe)
    ]


def read_recipe(
    document: Document,
    given: list[Change],
    params: dict[str, Any],
    spec: type[Trainable],
    steps: int,
    updates: int | None,
) -> Recipe:
    """Lay a file's changes out over `steps`. Of those that fall on one step, the last holds."""
    stages = {0: params}
    for index, change in sorted(enumerate(given), key=lambda pair: pair[1].at):
        for name, value in flatten(change.params).items():
            if within(name := name.removeprefix("params."), spec.scored_on):
                raise document.error(("recipe", index), f"{name} cannot change. Remove it.")
            params = with_value(params, name, value)
        for problem in problems(spec.Params, params, updates):
            raise document.error(("recipe", index), f"{dotted(problem.path)}: {problem.message}")
        if (step := round(change.at * steps)) < steps:
            stages[step] = params
    return tuple(Stage(step, values) for step, values in stages.items())
