"""A trial as a scheduler sees it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .._space.recipe import Recipe, up_to
from .state import TrialState


@dataclass(frozen=True, kw_only=True)
class Run:
    """A trial or a confirmation run."""

    number: int
    params: dict[str, Any]
    seed: int
    target: int
    """The step that it was last sent to."""
    confirms: int | None = None
    varied: dict[str, Any] = field(default_factory=dict)
    """The values that replace its own in a confirmation, by dotted name."""
    outside_budget: bool = False
    state: TrialState = TrialState.RUNNING
    step: int = 0
    losses: tuple[float, ...] = ()
    """Its score at each rung that it has reached, signed so that lower is better."""
    others: tuple[tuple[float, ...], ...] = ()
    """At each of those rungs, its further objectives' losses and its excess over each limit."""
    feasible: bool = True
    """Whether it meets the constraints. Until it is complete, a missing metric meets them."""
    resumable: bool = True
    infrastructure_failure: bool = False
    """It failed, but that says nothing of its parameters."""
    competes: bool = True
    """False if it was scored on another problem. It then only teaches the sampler."""
    must_finish: bool = False
    """It is to reach full length wherever it ranks, if the budget allows."""
    stopped: bool = False
    """The user stopped it. It never runs again, and that says nothing of its parameters."""
    score: float | None = None
    scored_at: int | None = None
    """The step of the report that gave the score."""
    may_win_early: bool = False
    """It waits, with a saved model whose score is a bound on its final one."""
    seconds: float = 0.0
    latest: float = math.inf
    """The loss at its last report alone, or that of its averaged weights there if it is lower."""
    recent: float = math.inf
    """The mean of that loss over its last few reports."""
    noise: float = 0.0
    """The standard deviation of `latest`. It is measured only while the trial is paused."""
    parent: int | None = None
    inherited: int = 0
    """For a fork, the step at which it left its parent."""
    recipe: Recipe = ()
    distributions: dict[str, Any] = field(default_factory=dict)
    """For an Optuna objective, those that it has asked for so far."""
    user_attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> tuple[bool, int]:
        return self.confirms is not None, self.number

    def as_scored(self) -> Self:
        """Return it without the changes of its values that came after its score."""
        params, recipe = up_to(self.recipe, self.params, self.scored_at or self.step)
        return replace(self, params=params, recipe=recipe)

    @property
    def running(self) -> bool:
        return self.state == TrialState.RUNNING

    @property
    def waiting(self) -> bool:
        return self.state in (TrialState.PAUSED, TrialState.PRUNED) and not self.stopped

    @property
    def complete(self) -> bool:
        return self.state == TrialState.COMPLETE

    @property
    def broken(self) -> bool:
        return self.state in (TrialState.FAILED, TrialState.DIVERGED)


def signed(score: float | None, mode: str) -> float:
    """Turn a score into a loss: lower is better, and no score is worst."""
    if score is None or not math.isfinite(score):
        return math.inf
    return score if mode == "min" else -score
