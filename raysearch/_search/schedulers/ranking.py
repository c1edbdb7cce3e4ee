"""Keeps the rungs ranked: by loss alone or, with trade-offs, by each trial's place."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..._space.space import Space
from ..run import Run
from ..trade_offs import Scores, TradeOffs
from .plan import Plan, trusted_budget
from .rungs import Rungs, Standing


class Ranking:
    """`features` gives the parameters of some trials as the rows of a matrix, for a model."""

    def __init__(
        self, space: Space, plan: Plan, features: Callable[[Sequence[int]], np.ndarray]
    ) -> None:
        self.rungs = Rungs(plan.rungs, plan.entry, trusted_budget(space))
        """Its counts always hold. Call `refresh` before asking it who leads."""
        self.trade_offs = TradeOffs(len(plan.rungs), len(space.objectives), features)
        self._has_trade_offs, self._entry = space.has_trade_offs, plan.entry
        self._standings: dict[int, Standing] = {}
        self._unplaced: set[int] = set()

    def update(self, run: Run, losses: tuple[float, ...], baseline: bool) -> None:
        standing = Standing(
            number=run.number,
            losses=losses,
            running=run.running,
            paused=run.waiting and run.resumable,
            baseline=baseline,
        )
        self.rungs.update(standing)
        if self._has_trade_offs:
            rows = tuple((loss, *more) for loss, more in zip(losses, run.others, strict=True))
            self.trade_offs.update(run.number, Scores(rows, run.feasible if run.complete else None))
            self._standings[run.number] = standing
            self._unplaced.add(run.number)

    def refresh(self) -> None:
        """With trade-offs, rank the rungs anew: one trial's result may move any other."""
        for number in self._unplaced.union(self.trade_offs.rank()):
            places = self.trade_offs.places.get(number, ())
            self.rungs.update(replace(self._standings[number], losses=places))
        self._unplaced.clear()

    def is_promoted(self, run: Run) -> bool:
        """Judge a trial that cannot wait at its rung for more rivals."""
        self.refresh()
        leads = run.number in self.trade_offs.leaders[len(run.losses) - 1]
        return leads or self.rungs.is_promoted(run.number)

    def newest_leader(self) -> int:
        """Return the highest number among the trials that lead a rung, or are on its front."""
        if not self._has_trade_offs:
            return self.rungs.newest_leader
        self.refresh()
        return max(set().union(*self.trade_offs.leaders[self._entry :]), default=-1)
