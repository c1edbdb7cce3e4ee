"""Branching: halving finds a good start, and the leader then forks at each fifth of the length.

No steps are spent twice on a common start, and the winner's rate and loss weights may follow a
course that no fixed policy has.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from ..._space.space import Space
from ..budget import Spending
from ..run import Run
from ..samplers.evidence import Earlier
from ..samplers.searcher import MakeSearcher, Searcher
from ..state import TrialState
from .forking import Fork, Forking
from .halving import Halving
from .moves import mirrored_moves
from .opening import opening_space, opening_steps
from .plan import plan_search


class Branching(Forking):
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
        self._most_trials = self._opening.budget.trials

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
        self._allow_opening(spending, may_propose=False)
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
        self._allow_opening(spending, may_propose)
        if run := self._opening.decide():
            if (known := self._trials.get(run.number)) and known.parent is None:
                return replace(known, target=run.target)
            return replace(run, number=self._next_number[False])
        if any(self._trials[n].target <= self._first_fork for n in self._running):
            return None
        if self._has_a_winner and not may_propose:
            return None
        paused = [run for run in self._trials.values() if run.waiting and run.resumable]
        paused = [run for run in paused if run.parent is None and run.step <= self._first_fork]
        for leader in sorted(paused, key=lambda run: (-run.step, run.latest, run.number)):
            owed = 0 if leader.number == self._baseline else self._owed()
            if self._space.steps - leader.step + owed <= self._to_finish(spending):
                if leader.step < self._first_fork:
                    return replace(leader, target=self._first_fork)
                return self._breed([leader], spending)
        self.notes["generation"] = {}  # no trial can lead, so the defaults need wait no longer
        return self._finish_owed(self._to_finish(spending))

    def _select(
        self, ranked: Sequence[Run], spending: Spending, rng: np.random.Generator
    ) -> tuple[list[Fork], list[Run]]:
        leader = ranked[0]
        generations = sum(step >= leader.step for step in self.plan.forks)
        # Should the defaults lead now and lose later, they must still be finished.
        count = min(
            self._width(spending, leader.step, self._owed(after=leader)) - 1,
            self._trials_left(spending) / generations + 0.5,
        )
        count = int(max(0, count)) if math.isfinite(count) else self.plan.width - 1
        moves = islice(mirrored_moves(self._space, leader.params, rng), count)
        distinct = {repr(params): params for params in moves if params != leader.params}
        return [(leader, params) for params in distinct.values()], [leader]

    def _owed(self, after: Run | None = None) -> int:
        """Count the steps that the defaults have yet to be sent, besides those that they lead."""
        defaults = None if self._baseline is None else self._trials[self._baseline]
        if not defaults or not (defaults.running or defaults.waiting):
            return 0
        stops = (step for step in self.plan.rungs if step > defaults.step)
        return self._space.steps - (next(stops) if defaults is after else defaults.target)

    @property
    def _forks_in_vain(self) -> bool:
        """Whether a round has ended with no fork that counts, so that halving gets the rest."""
        forks = (run for run in self._trials.values() if run.parent is not None)
        has_ended = self.notes.get("generation") == {} and self._space.kind.has_own_loop
        return has_ended and all(run.broken for run in forks)

    def _allow_opening(self, spending: Spending, may_propose: bool) -> None:
        """Give the opening its share of what the budget now seems to buy."""
        steps, spent = self._space.steps, self._opening.spending(0)
        room = spending.total_room(self._reserved(spending))
        allowed = spent.committed + room - self._owed() - (steps - self._first_fork)
        if not self._forks_in_vain:
            allowed = min(allowed, opening_steps(self._space, spending.committed + room))
        self._opening.budget = self._opening.budget.model_copy(
            update={
                "trainings": max(allowed, 1) / self._first_fork,
                "trials": self._most_trials if may_propose else max(1, spent.proposals),
                "time": None,
            }
        )
