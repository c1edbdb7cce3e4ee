"""Successive halving: many trials start, and the best of each rung are promoted."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from ..._space.params.tree import Choice, Range
from ..._space.space import Space
from ..budget import Spending
from ..run import Run
from ..samplers.evidence import Earlier
from ..samplers.searcher import MakeSearcher, Searcher
from .plan import plan_halving
from .ranking import Ranking
from .rungs import Advance, with_trend_bonus
from .scheduler import Scheduler

_TO_LEARN_FROM = 6


class Halving(Scheduler):
    def __init__(
        self,
        space: Space,
        earlier: Sequence[Earlier] = (),
        slots: int = 1,
        make_searcher: MakeSearcher = Searcher,
    ) -> None:
        super().__init__(space, plan_halving(space), slots)
        self._searcher = make_searcher(space, self.plan.trials, earlier)
        self._ranking = Ranking(space, self.plan, self._searcher.features)
        self._rungs, self._trade_offs = self._ranking.rungs, self._ranking.trade_offs

    @property
    def ending(self) -> str | None:
        if reason := super().ending:
            return reason
        if patience := self.budget.patience:
            leader = self._ranking.newest_leader()
            unscored = sum(n > leader and not self._trials[n].losses for n in self._running)
            later = sum(1 for _ in takewhile(lambda n: n > leader, reversed(self._trials)))
            if later - unscored >= patience:
                return f"{patience} trials in a row brought no improvement"
        return self._searcher.ending

    def suggest(self, number: int, leaf: Range | Choice) -> Any:
        return self._searcher.suggest(number, leaf)

    def _track(self, run: Run) -> None:
        if run.parent is not None:  # another scheduler forked it, and its values were not its own
            return
        losses = with_trend_bonus(run.losses, len(self.plan.rungs))
        self._searcher.tell(replace(run, losses=losses), self.plan.rungs)
        if run.competes:
            self._ranking.update(run, losses, baseline=run.number == self._baseline)

    def _judge(self, run: Run, spending: Spending) -> int:
        if self._learns_late_metrics(spending):
            return self._space.steps
        return self.plan.rungs[len(run.losses)] if self._ranking.is_promoted(run) else run.step

    def _explore(self, spending: Spending, may_propose: bool) -> Run | None:
        self._ranking.refresh()
        steps, rungs = self._space.steps, self._rungs
        finishers, to_finish = self._finishers(spending), self._to_finish(spending)
        reserved = self._reserved(spending)
        if not self._complete and not self._running:
            spending = replace(spending, step_s=None)
        unfinished = finishers - len(rungs.leaders(finishers)) if self.plan.pauses else 0
        if self._space.has_trade_offs:  # only a paused trial can use what is set aside
            unfinished = min(unfinished, rungs.paused + 1)
        to_explore = spending.room(reserved + max(0, unfinished - 1), cautious=True)

        if self._learns_late_metrics(spending):
            paused = [run for run in self._trials.values() if run.waiting and run.resumable]
            if paused and steps - paused[0].step <= to_finish:
                return replace(paused[0], target=steps)
        if advance := rungs.promote(to_explore):
            return self._advance(advance)
        if may_propose and steps <= to_explore:
            if rungs.pending >= max(self.plan.most_pending, rungs.scored):
                return None
            if self._space.has_trade_offs:
                self._searcher.tell_outcomes(self._trade_offs.outcomes())
            if (params := self._searcher.propose()) is not None:
                return self._trial_of(params, rungs.first_stop)
        advance = rungs.finish(finishers, to_finish, spend_all=may_propose)
        return self._advance(advance) if advance else None

    def _finishers(self, spending: Spending) -> int:
        """Count the trials besides the defaults that are to reach full length.

        A front needs several. So does a metric that comes only at a trial's end, to be learnt.
        """
        count = max(1, self._finalists(spending))
        several, late = len(self._space.objectives) > 1, self._trade_offs.has_late_metrics
        if several or late:
            size = spending.front_size(self.confirmation_runs(spending), several and late)
            count = max(count, size)
        return count

    def _learns_late_metrics(self, spending: Spending) -> bool:
        """Return whether trials run to their end, since too few have given a metric to rank by."""
        if not self._trade_offs.has_late_metrics:
            return False
        sent = sum(self._trials[number].target == self._space.steps for number in self._running)
        return self._rungs.complete + sent < min(_TO_LEARN_FROM, self._finishers(spending) * 2 / 3)

    def _advance(self, advance: Advance) -> Run:
        return replace(self._trials[advance.number], target=advance.step)
