"""Who leads: the winner, the front, the finalists, and the order of a leaderboard.

The schedulers and the study's record both ask here, so they cannot name different winners. Losses
are scores that `signed` has turned so that lower is better, and ties go to the earlier trial.
"""

import math
import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from .noise import pooled
from .run import Run, signed

_DEVIATIONS_OF_A_TIE = math.sqrt(2)
"""The deviation of the difference between two reports, in those of one."""

Rank = tuple[bool, bool, float, tuple[float, ...], int]
"""A trial's sort key on the leaderboard. It ends with the trial's number."""


@dataclass(frozen=True, order=True)
class Candidate:
    """A trial that meets the constraints and holds a model that could win."""

    losses: tuple[float, ...]
    """One for each objective."""
    number: int
    complete: bool


def in_winning_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    """List the complete candidates, best first, after any unfinished one that beats them all."""
    ordered = sorted(candidates)
    to_beat = next((each.losses for each in ordered if each.complete), (-math.inf,))
    return [each for each in ordered if each.complete or each.losses < to_beat]


def pareto_front(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Return those that no other dominates, with the winner first. Of equals, the first counts."""
    front: list[Candidate] = []
    for candidate in in_winning_order(candidates):
        if not any(is_no_worse(ahead.losses, candidate.losses) for ahead in front):
            front.append(candidate)
    return front


def is_no_worse(losses: Iterable[Any], others: Iterable[Any]) -> Any:
    """Say whether no objective's loss exceeds the other's. Each may be an array of many trials'."""
    return reduce(operator.and_, map(operator.le, losses, others))


def contenders(trials: Collection[Run], mode: str) -> list[Run]:
    """List the trials that could be the winner, best first."""
    able = {r.number: r for r in trials if (r.complete and r.feasible) or r.may_win_early}
    candidates = (Candidate((signed(r.score, mode),), r.number, r.complete) for r in able.values())
    return [able[each.number] for each in in_winning_order(candidates)]


def pick_finalists(
    trials: Collection[Run], mode: str, baseline: int | None, count: int
) -> list[int]:
    """Return the best trials besides the defaults. Forks with one best model count once."""
    distinct: dict[str, int] = {}
    for run in map(Run.as_scored, contenders(trials, mode)):
        distinct.setdefault(repr((run.seed, run.params, run.recipe)), run.number)
    return [number for number in distinct.values() if number != baseline][:count]


def leaderboard_rank(
    number: int, losses: tuple[float, ...], progress: float, broken: bool, competes: bool
) -> Rank:
    """Put the trials that got furthest first, then failures, and last those of another problem.

    `progress` is the trial's step, or infinity if it is complete.
    """
    return not competes, broken, -progress, losses, number


def furthest_first(trials: Iterable[Run]) -> list[Run]:
    """Order paused trials by how far they got, and then by their loss at the last rung reached."""
    return sorted(trials, key=lambda run: (-run.step, run.losses[-1:], run.number))


def by_latest_report(trials: Iterable[Run]) -> list[Run]:
    """Order trials at one step by the weights that they hold now, which a fork would start from."""
    return sorted(trials, key=lambda run: (run.latest, run.number))


def by_recent_reports(trials: Collection[Run]) -> list[Run]:
    """Order trials at one step so that one noisy report does not choose the leader.

    Those whose latest report is within the noise of the best go by the mean of their last few.
    """
    ordered = by_latest_report(trials)
    reach = ordered[0].latest + _DEVIATIONS_OF_A_TIE * pooled(run.noise for run in trials)
    tied = [run for run in ordered if run.latest <= reach]
    return sorted(tied, key=lambda run: run.recent) + ordered[len(tied) :]
