"""Trains each trial until a rule stops it: a user's `Pruner`, or one of Ray Tune's schedulers."""

import copy
from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._base.errors import StudyError
from ..._space.params.tree import Choice, Range
from ..._space.space import Space
from ..budget import Spending
from ..leaders import furthest_first
from ..run import Run
from ..samplers.evidence import Earlier
from ..samplers.searcher import MakeSearcher, Searcher
from .plan import plan_search
from .pruner import Curve, Pruner
from .scheduler import Scheduler


class Pruning(Scheduler):
    """A scheduler under which a trial goes from rung to rung until `_should_stop` says so.

    If that stops every trial, the one that got furthest is finished.
    """

    def __init__(
        self, space: Space, earlier: Sequence[Earlier], slots: int, make_searcher: MakeSearcher
    ) -> None:
        super().__init__(space, plan_search(space), slots)
        self._searcher = make_searcher(space, self.plan.trials, earlier)
        self._rungs_seen: dict[int, int] = {}
        self._unjudged: deque[tuple[Run, int]] = deque()
        """Each arrival of a trial at a rung, by the rung's index, that the rule is yet to hear."""
        self._pruned: set[int] = set()
        self._paused: dict[int, Run] = {}

    @abstractmethod
    def _should_stop(self, run: Run, rung: int) -> bool:
        """Judge a trial at the rung of this index. Each arrival is asked about once, in order."""

    @property
    def ending(self) -> str | None:
        return super().ending or self._searcher.ending

    def suggest(self, number: int, leaf: Range | Choice) -> Any:
        return self._searcher.suggest(number, leaf)

    def _track(self, run: Run) -> None:
        if run.parent is not None:  # another scheduler forked it, and its values were not its own
            return
        self._searcher.tell(run, self.plan.rungs)
        if not run.competes:
            return
        seen = self._rungs_seen.get(run.number, 0)
        self._unjudged += [(run, rung) for rung in range(seen, len(run.losses))]
        self._rungs_seen[run.number] = max(seen, len(run.losses))
        self._paused.pop(run.number, None)
        if run.waiting and run.resumable:
            self._paused[run.number] = run

    def _judge_arrivals(self) -> None:
        """Ask the rule only when a decision is due, so that a fault in it loses no report."""
        while self._unjudged:
            run, rung = self._unjudged.popleft()
            if run.number not in self._pruned and self._should_stop(run, rung):
                self._pruned.add(run.number)

    def _judge(self, run: Run, spending: Spending) -> int:
        self._judge_arrivals()
        is_last_hope = not self._complete and not spending.may_propose
        stops = run.number in self._pruned and not is_last_hope
        return run.step if stops else self.plan.rungs[len(run.losses)]

    def _explore(self, spending: Spending, may_propose: bool) -> Run | None:
        self._judge_arrivals()
        steps, room = self._space.steps, self._to_finish(spending)
        room -= sum(steps - self._trials[number].target for number in self._running)
        for run in self._paused.values():
            if run.number not in self._pruned and steps - run.step <= room:
                return replace(run, target=self.plan.rungs[len(run.losses)])
        if may_propose and steps <= room and (params := self._searcher.propose()) is not None:
            return self._trial_of(params, self.plan.rungs[0])
        if self._running or len(self._complete - {self._baseline}) >= self.plan.finishers:
            return None
        for run in furthest_first(self._paused.values())[:1]:
            if steps - run.step <= room:
                return replace(run, target=steps)
        return None


class PrunerScheduler(Pruning):
    """The scheduler that asks a user's `Pruner`."""

    def __init__(
        self,
        pruner: Pruner,
        space: Space,
        earlier: Sequence[Earlier] = (),
        slots: int = 1,
        make_searcher: MakeSearcher = Searcher,
    ) -> None:
        super().__init__(space, earlier, slots, make_searcher)
        self._pruner = pruner
        self._curves: dict[int, Curve] = {}

    def _should_stop(self, run: Run, rung: int) -> bool:
        losses = dict(zip(self.plan.rungs, run.losses[: rung + 1], strict=False))
        self._curves[run.number] = curve = Curve(run.number, copy.deepcopy(run.params), losses)
        if run.complete or run.broken or run.target > curve.step:  # it is too late to stop it here
            return False
        earlier = [self._curves[number] for number in sorted(self._curves) if number < run.number]
        try:
            return bool(self._pruner.prune(curve, earlier))
        except Exception as error:
            raise StudyError(
                f"search.scheduler: {type(self._pruner).__name__}.prune raised "
                f"{type(error).__name__}: {error}, for trial {run.number} at step {curve.step}. "
                "Fix it, and run the same command."
            ) from error
