"""Population-based training (Jaderberg et al., 2017), as Ray Tune's synchronous form runs it."""

import math
from collections.abc import Sequence

import numpy as np

from ..._space.space import Space
from ..budget import Spending
from ..leaders import by_latest_report
from ..run import Run
from ..samplers.evidence import Earlier
from ..samplers.searcher import MakeSearcher, Searcher
from .forking import Fork, Forking
from .moves import perturbed
from .plan import REPLACED_SHARE, plan_search


class PopulationBasedTraining(Forking):
    """At each fork, the worst quarter are replaced with perturbed copies of the best quarter."""

    def __init__(
        self,
        space: Space,
        earlier: Sequence[Earlier] = (),
        slots: int = 1,
        make_searcher: MakeSearcher = Searcher,
    ) -> None:
        super().__init__(space, plan_search(space), slots)
        self._searcher = make_searcher(space, self.plan.trials, earlier)

    def _track(self, run: Run) -> None:
        if run.parent is None:
            self._searcher.tell(run, self.plan.rungs)

    def _begin(self, spending: Spending, may_propose: bool) -> Run | None:
        """Start members for as long as all of them could be finished."""
        start, steps = self.plan.forks[0], self._space.steps
        members = [run for run in self._trials.values() if run.target == start]
        members = [run for run in members if run.running or (run.waiting and run.resumable)]
        has_room = self._width(spending, start, owed=start) > len(members)
        if math.isfinite(left := self._trials_left(spending)):
            has_room = has_room and left > _count_replaced(len(members) + 1) * len(self.plan.forks)
        if spending.step_s is None and not self.budget.trainings:  # the pace is not known yet
            has_room = has_room and len(members) < max(2, self.slots)
        is_first = not (members or self._complete - {self._baseline})
        if may_propose and (has_room or (is_first and steps <= self._to_finish(spending))):
            params = self._searcher.propose()
            if params is not None:
                return self._trial_of(params, start)
        if not members or any(run.running for run in members):
            return None
        if (self._has_a_winner and not may_propose) or steps - start > self._to_finish(spending):
            return None
        return self._breed(by_latest_report(members), spending)

    def _select(
        self, ranked: Sequence[Run], spending: Spending, rng: np.random.Generator
    ) -> tuple[list[Fork], list[Run]]:
        size = int(max(1, min(len(ranked), self._width(spending, ranked[0].step))))
        count = int(max(0, min(_count_replaced(size), self._trials_left(spending))))
        parents = [ranked[index] for index in rng.integers(max(1, count), size=count)]
        forks = [(parent, perturbed(self._space, parent.params, rng)) for parent in parents]
        return forks, list(ranked[: size - count])


def _count_replaced(size: int) -> int:
    return min(math.ceil(size * REPLACED_SHARE), size // 2)
