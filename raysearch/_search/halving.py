"""Successive halving by promotion.

A trial pauses at each rung, and goes on whenever it stands in the best third of all that reached
that rung. A trial starts or goes on only if it could be finished within the budget, so whatever
the budget, one of the trials that got furthest reaches full length.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

ETA = 3


@dataclass(frozen=True, kw_only=True)
class Standing:
    number: int
    losses: tuple[float, ...]
    """Its score at each rung that it has reached, signed so that lower is better."""
    running: bool = False
    paused: bool = False
    baseline: bool = False


@dataclass(frozen=True)
class Advance:
    """Run a trial to `step`. With no number, a new trial."""

    number: int | None
    step: int


def report_steps(steps: int, every: int, after: int = 0) -> list[int]:
    return [*range((after // every + 1) * every, steps, every), steps]


def plan_rungs(steps: int, every: int, early_stopping: bool) -> tuple[int, ...]:
    """The reports nearest a ninth and a third of the trial, then its end."""
    if not early_stopping:
        return (steps,)
    early = {min(steps, every * max(1, round(steps / ETA**k / every))) for k in (1, 2)}
    return tuple(sorted(early | {steps}))


def expected_steps(rungs: Sequence[int]) -> float:
    """What a proposal costs on average, when a third go on from each rung."""
    return sum((b - a) / ETA**level for level, (a, b) in enumerate(pairwise((0, *rungs))))


def decide(
    rungs: Sequence[int], trials: Sequence[Standing], room: float, may_propose: bool
) -> Advance | None:
    """What a free slot should do, with `room` steps left to spend. None: wait, or end."""

    def ranked(level: int) -> list[Standing]:
        reached = [trial for trial in trials if len(trial.losses) > level]
        return sorted(reached, key=lambda trial: (trial.losses[level], trial.number))

    def promotion(candidates: Sequence[Standing], level: int) -> Advance | None:
        if rungs[-1] - rungs[level] <= room:
            for trial in candidates:
                if trial.paused and len(trial.losses) == level + 1:
                    return Advance(trial.number, rungs[level + 1])
        return None

    levels = {level: ranked(level) for level in reversed(range(len(rungs) - 1))}
    for level, ranking in levels.items():
        if advance := promotion(ranking[: len(ranking) // ETA], level):
            return advance
    if may_propose and rungs[-1] <= room:
        return Advance(None, rungs[0])

    # No more proposals: finish the leader, though too few share its rung to make a best third.
    for level, ranking in levels.items():
        if any(t.running and not t.baseline and len(t.losses) == level for t in trials):
            return None  # a rival is on its way to this rung
        alive = [t for t in ranking if t.paused or t.running or len(t.losses) == len(rungs)]
        if advance := promotion([t for t in alive if not t.baseline][:1], level):
            return advance
    return None


def signed(score: float | None, mode: str) -> float:
    """A score as a loss: lower is better, and no score is worst."""
    if score is None or not math.isfinite(score):
        return math.inf
    return score if mode == "min" else -score
