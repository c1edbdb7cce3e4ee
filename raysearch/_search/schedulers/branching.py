"""Branching: halving finds a good start, and the leader is then forked on its way to the end.

No steps are spent twice on a common start, and the winner's rate and loss weights may follow a
course that no fixed policy has. The budget, in steps, has three parts:

- The *opening* is a halving search that ends at the first fork (`opening.py`).
- A *branch* is the stretch from the first fork to the end. A *round* of generations runs several
  side by side: the leader and its forks.
- The defaults are owed a branch of their own, unless they lead.

A round ends early if forks cannot help, and the opening gets the steps that it leaves.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from ..._space.space import Space
from ..budget import Spending
from ..leaders import by_latest_report, by_recent_reports
from ..noise import pooled
from ..run import Run, signed
from ..samplers.evidence import Earlier
from ..samplers.searcher import MakeSearcher, Searcher
from ..state import TrialState
from .forking import Fork, Forking
from .halving import Halving
from .moves import mirrored_moves
from .opening import opening_space, opening_steps
from .plan import plan_search


class Branching(Forking):
    """The scheduler that halves until the first fork, and then forks the leader."""

    def __init__(
        self,
        space: Space,
        earlier: Sequence[Earlier] = (),
        slots: int = 1,
        make_searcher: MakeSearcher = Searcher,
    ) -> None:
        super().__init__(space, plan_search(space), slots)
        self._first_fork = self.plan.forks[0]
        self._opening = Halving(opening_space(space), earlier, slots, make_searcher)
        """It sees each trial as if that ended at the first fork."""
        self._most_opening_trials = self._opening.budget.trials

    @property
    def ending(self) -> str | None:
        return super().ending or self._opening.ending

    def _track(self, run: Run) -> None:
        end = self._first_fork
        if run.parent is not None:
            return
        if run.step >= end:
            losses = run.losses[: len(self._opening.plan.rungs)]
            seconds = run.seconds * end / run.step
            run = replace(run, state=TrialState.COMPLETE, step=end, losses=losses, seconds=seconds)
        self._opening.observe(replace(run, target=min(run.target, end), must_finish=False))

    def _judge(self, run: Run, spending: Spending) -> int:
        if run.parent is not None or run.step >= self._first_fork:
            return super()._judge(run, spending)
        self._fund_opening(spending, may_propose=False)
        return self._opening.next_stop(run.number)

    @property
    def _goal_of_defaults(self) -> int:
        """The defaults wait at the first fork, and at later ones, while they may be the leader."""
        generation = self.notes.get("generation")
        if self._on_target or generation == {}:
            return self._space.steps
        if generation is None:
            return self._first_fork
        return 0 if self._baseline in generation["continued"] else self._space.steps

    def _begin(self, spending: Spending, may_propose: bool) -> Run | None:
        """Run the opening for as long as its budget lasts, and then fork its leader."""
        if run := self._next_of_opening(spending, may_propose):
            return run
        if any(self._trials[number].target <= self._first_fork for number in self._running):
            return None
        if self._has_a_winner and not may_propose:
            return None
        rivals = self._furthest_in_opening(spending)
        if rivals and rivals[0].step < self._first_fork:
            return replace(rivals[0], target=self._first_fork)
        if all(map(self._is_past_its_best, rivals)):  # or no trial can lead
            self._end_round(spending)
            run = self._finish_owed(self._to_finish(spending))
            if run := run or self._next_of_opening(spending, may_propose):
                return run
        return self._breed(self._ranked(rivals)[:1], spending) if rivals else None

    def _next_of_opening(self, spending: Spending, may_propose: bool) -> Run | None:
        self._fund_opening(spending, may_propose)
        if (run := self._opening.decide()) is None:
            return None
        if (known := self._trials.get(run.number)) and known.parent is None:
            return replace(known, target=run.target)
        return replace(run, number=self._next_trial)  # the opening knows nothing of forks' numbers

    def _furthest_in_opening(self, spending: Spending) -> list[Run]:
        """List the opening's paused trials that got furthest, of those that could be finished."""

        def could_finish(run: Run) -> bool:
            owed = 0 if run.number == self._baseline else self._owed_to_defaults()
            return self._space.steps - run.step + owed <= self._to_finish(spending)

        roots = (run for run in self._trials.values() if run.parent is None)
        paused = (r for r in roots if r.waiting and r.resumable and r.step <= self._first_fork)
        rivals = [run for run in paused if could_finish(run)]
        furthest = max((run.step for run in rivals), default=0)
        return by_latest_report(run for run in rivals if run.step == furthest)

    def _ranked(self, runs: Sequence[Run]) -> list[Run]:
        """A trial that more training only hurts keeps its score, but is the last to be forked."""
        return sorted(by_recent_reports(runs), key=self._is_past_its_best)

    def _is_past_its_best(self, run: Run) -> bool:
        """Say whether its best lies two reports back or more, and it is worse now beyond noise."""
        is_old = run.step - (run.scored_at or run.step) > self._space.report_every
        return is_old and run.latest > signed(run.score, self._space.mode) + run.noise

    def _breed(self, ranked: Sequence[Run], spending: Spending) -> Run | None:
        """Fork the leader, unless the last generation has shown that forks are of no use."""
        leader = ranked[0]
        if len(ranked) > 1 and (self._is_past_its_best(leader) or _are_within_noise(ranked)):
            return self._start_generation([], [leader], leader.step, self._space.steps)
        return super()._breed(ranked, spending)

    def _select(
        self, ranked: Sequence[Run], spending: Spending, rng: np.random.Generator
    ) -> tuple[list[Fork], list[Run]]:
        leader = ranked[0]
        moves = mirrored_moves(self._space, leader.params, rng)
        moved = islice(moves, self._count_forks(leader, spending))
        distinct = {repr(params): params for params in moved if params != leader.params}
        return [(leader, params) for params in distinct.values()], [leader]

    def _count_forks(self, leader: Run, spending: Spending) -> int:
        """Count the forks that the budget buys at this step, and at each later one too."""
        # Should the defaults lead now and lose later, they must still be finished.
        branches = self._width(spending, leader.step, self._owed_to_defaults(leader))
        generations_left = 1 + sum(step > leader.step for step in self.plan.forks)
        by_steps = branches - 1  # the leader takes one
        by_trials = self._trials_left(spending) / generations_left + 0.5  # to the nearest
        count = min(by_steps, by_trials)
        return int(max(0, count)) if math.isfinite(count) else self.plan.width - 1

    def _owed_to_defaults(self, leader: Run | None = None) -> int:
        """Count the steps that the defaults have yet to be sent.

        If they are the `leader`, their way to the next rung is paid for as the leader's branch.
        """
        defaults = None if self._baseline is None else self._trials[self._baseline]
        if not defaults or not (defaults.running or defaults.waiting):
            return 0
        later_rungs = (step for step in self.plan.rungs if step > defaults.step)
        return self._space.steps - (next(later_rungs) if defaults is leader else defaults.target)

    def _end_round(self, spending: Spending) -> None:
        """Give the opening what the round has left. A raised budget is shared out as usual."""
        super()._end_round(spending)
        if math.isfinite(most := self._most_for_opening(spending)):
            self.notes["opening_steps"] = most

    def _most_for_opening(self, spending: Spending) -> float:
        """Return the steps that the opening could have in all, if its leader is to be finished."""
        spent = self._opening.spending(0).committed
        unspent = spending.total_room(self._reserved(spending))
        branch = self._space.steps - self._first_fork
        return spent + unspent - self._owed_to_defaults() - branch

    def _fund_opening(self, spending: Spending, may_propose: bool) -> None:
        """Set the opening's budget. Under a budget of time, that follows the pace of the trials."""
        total = spending.committed + spending.total_room(self._reserved(spending))
        share = max(opening_steps(self._space, total), self.notes.get("opening_steps", 0))
        steps = max(1, min(share, self._most_for_opening(spending)))
        proposed = max(1, self._opening.spending(0).proposals)
        limits = {
            "trainings": steps / self._first_fork,
            "trials": self._most_opening_trials if may_propose else proposed,
            "time": None,
        }
        self._opening.budget = self._opening.budget.model_copy(update=limits)


def _are_within_noise(runs: Sequence[Run]) -> bool:
    """Say whether trials at one step differ by less than one report does from the next."""
    losses = [run.latest for run in runs]
    if not all(map(math.isfinite, losses)):
        return False
    return statistics.stdev(losses) < pooled(run.noise for run in runs)
