"""Picks the trials that could be the winner, and the finalists among them."""

import math
from collections.abc import Collection

from .run import Run, signed


def contenders(trials: Collection[Run], mode: str) -> list[Run]:
    """List the complete trials, best first, after any paused one that already beats them all."""

    def order(run: Run) -> tuple[float, int]:
        return signed(run.score, mode), run.number

    complete = sorted((run for run in trials if run.complete and run.feasible), key=order)
    to_beat = order(complete[0])[0] if complete else -math.inf
    early = [run for run in trials if run.may_win_early and order(run)[0] < to_beat]
    return sorted(early, key=order) + complete


def pick_finalists(
    trials: Collection[Run], mode: str, baseline: int | None, count: int
) -> list[int]:
    """Return the best trials besides the defaults. Forks with one best model count once."""
    distinct: dict[str, int] = {}
    for run in map(Run.as_scored, contenders(trials, mode)):
        distinct.setdefault(repr((run.seed, run.params, run.recipe)), run.number)
    return [number for number in distinct.values() if number != baseline][:count]
