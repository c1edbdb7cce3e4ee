"""What branching and population-based training share: generations of forks.

A generation is a set of trials that start at one step and are compared at a later one. It is
written down whole before any of it runs, so a study that is killed midway makes the same forks.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._base.nested import with_any_keys, with_text_keys, with_value
from ..._space.recipe import Stage, changes, extended
from ..budget import Spending
from ..leaders import by_latest_report
from ..run import Run
from .scheduler import Scheduler

Fork = tuple[Run, dict[str, Any]]
"""A parent, and the parameters with which its fork continues."""


class Forking(Scheduler):
    """Keeps the current generation in `notes["generation"]`, which is empty between two rounds."""

    @abstractmethod
    def _begin(self, spending: Spending, may_propose: bool) -> Run | None:
        """Work towards a first generation, and `_breed` it when its parents are there."""

    @abstractmethod
    def _select(
        self, ranked: Sequence[Run], spending: Spending, rng: np.random.Generator
    ) -> tuple[list[Fork], list[Run]]:
        """Given the trials at a step, best first, return the forks and the trials that continue."""

    def _added(self, params: dict[str, Any]) -> Run:
        """A point that is added may come too late for any generation, so it runs to the end."""
        return self._trial_of(params, self._space.steps)

    def _judge(self, run: Run, spending: Spending) -> int:
        """A trial that gave no checkpoint cannot be forked, so it runs to the end."""
        return self._space.steps

    def _explore(self, spending: Spending, may_propose: bool) -> Run | None:
        if not (generation := self.notes.get("generation")):
            return self._begin(spending, may_propose)
        if run := self._next_of(generation):
            return run
        members = self._members(generation)
        if any(run.running for run in members):
            return None
        if arrived := [run for run in members if _can_fork(run, generation["stop"])]:
            return self._breed(self._ranked(arrived), spending)
        self._end_round(spending)
        return self._begin(spending, may_propose)

    def _ranked(self, runs: Sequence[Run]) -> list[Run]:
        """Order the trials that have arrived at one step, best first."""
        return by_latest_report(runs)

    def _end_round(self, spending: Spending) -> None:
        self.notes["generation"] = {}

    def _breed(self, ranked: Sequence[Run], spending: Spending) -> Run | None:
        """Start the generation that follows these trials, and return its first run."""
        start = ranked[0].step
        stop = next(step for step in (*self.plan.forks, self._space.steps) if step > start)
        rng = np.random.default_rng([self._search.seed, self._next_trial, start])
        return self._start_generation(*self._select(ranked, spending, rng), start, stop)

    def _start_generation(
        self, forks: list[Fork], continued: list[Run], start: int, stop: int
    ) -> Run | None:
        self.notes["generation"] = generation = {
            "start": start,
            "stop": stop,
            "first": self._next_trial,
            "forks": [[parent.number, with_text_keys(params)] for parent, params in forks],
            "continued": [run.number for run in continued],
        }
        return self._next_of(generation)

    def _next_of(self, generation: dict[str, Any]) -> Run | None:
        """Return a fork or, once all have taken their checkpoints, a trial that continues."""
        start, stop = generation["start"], generation["stop"]
        made = [run.parent for run in self._forks_of(generation)]
        for number, stored in generation["forks"]:
            if number in made:
                made.remove(number)
            elif (parent := self._trials.get(number)) and _can_fork(parent, start):
                if (params := self._without_ignored(parent, with_any_keys(stored))) is None:
                    continue
                return replace(
                    self._new(params, parent.seed, stop),
                    parent=number,
                    inherited=start,
                    step=start,
                    recipe=extended(parent.recipe, parent.params, Stage(start, params)),
                )
        for run in self._members(generation):
            if _can_fork(run, start):
                return replace(run, target=stop)
        return None

    def _without_ignored(self, parent: Run, params: dict[str, Any]) -> dict[str, Any] | None:
        """Undo the changes that the code would not take up. Return None if no other is left."""
        undone = changes(params, parent.params)
        ignored = undone.keys() & self.ignored
        for name in ignored:
            params = with_value(params, name, undone[name])
        return None if ignored and params == parent.params else params

    def _forks_of(self, generation: dict[str, Any]) -> list[Run]:
        later = map(self._trials.get, range(generation["first"], self._next_trial))
        return [run for run in later if run and run.parent is not None]

    def _members(self, generation: dict[str, Any]) -> list[Run]:
        continued = [self._trials[n] for n in generation["continued"] if n in self._trials]
        return continued + self._forks_of(generation)

    def _width(self, spending: Spending, start: int, owed: int = 0) -> float:
        """Count the trials that could run side by side from `start` to the end.

        `owed` is the number of steps to set aside for others.
        """
        return spending.runs_of(self._space.steps - start, self._reserved(spending), owed)

    def _trials_left(self, spending: Spending) -> float:
        return (self.budget.trials or math.inf) - spending.proposals

    @property
    def _has_a_winner(self) -> bool:
        """Whether a round of generations has come to its end."""
        return "generation" in self.notes and bool(self._complete)


def _can_fork(run: Run, step: int) -> bool:
    return run.waiting and run.resumable and run.step == step
