"""The settings that are the same for every trial of a study, as its workers receive them."""

import math
from dataclasses import dataclass, field
from typing import Any

from .._search.schedulers.plan import Plan, plan_search
from .._space.code_kind import CodeKind
from .._space.program.parsers import Parsers
from .._space.settings import Settings
from .._space.space import Space
from .._study.retention import Retention
from .messages import Changed, Segment
from .workdir.pinned_code import read_code

# Compiling takes minutes, and saves milliseconds a step.
_COMPILE_STEPS, _COMPILE_S = 20_000, 1800


@dataclass(frozen=True, kw_only=True)
class Job:
    """The settings that every kind of code has."""

    kind: CodeKind
    trainable: str
    folder: str
    steps: int
    report_every: int
    metric: str
    mode: str = "min"
    retention: Retention = field(default_factory=Retention)
    needs_metric: bool
    seed: int

    @staticmethod
    def of(space: Space, needs_metric: bool) -> "ClassJob | LoopJob":
        plan, settings = plan_search(space), space.settings
        common: dict[str, Any] = {
            "kind": space.kind,
            "trainable": settings.trainable,
            "folder": str(space.folder),
            "steps": space.steps,
            "report_every": space.report_every,
            "metric": space.scored_by[0],
            "mode": space.scored_by[1],
            "retention": Retention(settings.search.score, settings.checkpoints.keep == "all"),
            "needs_metric": needs_metric,
            "seed": settings.search.seed,
        }
        if space.kind.has_own_loop:
            parsers = space.parsers or Parsers()
            return LoopJob(**common, settings=settings, rungs=plan.rungs, parsers=parsers)
        return ClassJob(
            **common,
            averaged_at=plan.pauses if space.averages_weights else (),
            fast=settings.resources.fast,
            compile=_compiles(space, plan),
            sources=read_code(space),
        )


@dataclass(frozen=True, kw_only=True)
class ClassJob(Job):
    """The settings of a study of a `Trainable` class."""

    kind: CodeKind = CodeKind.CLASS
    averaged_at: tuple[int, ...]
    """The steps at which the mean of the recent weights is scored too."""
    fast: bool
    compile: bool | None
    """None means on a GPU only."""
    sources: dict[str, bytes] = field(default_factory=dict, repr=False)
    """For a user's class, its files as they stood when the run began, by their real paths."""


@dataclass(frozen=True, kw_only=True)
class LoopJob(Job):
    """The settings of a study of a function or a program."""

    settings: Settings
    rungs: tuple[int, ...]
    parsers: Parsers = field(default_factory=Parsers)
    """How a program takes its settings. The driver has asked it, so no worker does."""
    work: str = ""
    """The copy of the project that this run uses."""

    def changes_in(self, segment: Segment) -> Changed | None:
        """Return the values that the hook is to keep, or None if no trial's values ever change."""
        may_change = segment.changed or self.settings.search.forkable or self.settings.recipe
        return segment.changed if may_change else None


def _compiles(space: Space, plan: Plan) -> bool | None:
    budget, asked = space.settings.budget, space.settings.resources.compile
    if asked != "auto":
        return asked
    steps = min(
        (budget.trainings or math.inf) * space.steps, plan.most_trials * plan.steps_per_trial
    )
    return None if steps >= _COMPILE_STEPS and (budget.time or math.inf) >= _COMPILE_S else False
