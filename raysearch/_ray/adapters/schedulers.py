"""Lets Ray Tune's own `ASHAScheduler` and `MedianStoppingRule` decide which trials stop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, MedianStoppingRule, TrialScheduler

from ..._base.errors import InputError
from ..._search.budget import Spending
from ..._search.run import Run
from ..._search.samplers.evidence import Earlier
from ..._search.samplers.searcher import MakeSearcher, Searcher
from ..._search.schedulers.plan import plan_search
from ..._search.schedulers.scheduler import Scheduler
from ..._space.space import Space
from .given_objects import make_given

_CONTROLLER = SimpleNamespace(get_live_trials=list)
"""The median rule asks Tune's controller for waiting trials, to pause this one for them."""


@dataclass(frozen=True)
class _Trial:
    """All that those two schedulers need of Tune's trial."""

    trial_id: str


class TuneScheduler(Scheduler):
    """Each trial runs until Tune's scheduler stops it. If it stops all, the best is finished."""

    def __init__(
        self,
        space: Space,
        earlier: Sequence[Earlier] = (),
        slots: int = 1,
        make_searcher: MakeSearcher = Searcher,
    ) -> None:
        self._tune = _make(space)
        super().__init__(space, plan_search(space), slots)
        self._searcher = make_searcher(space, self.plan.trials, earlier)
        self._told: dict[int, int] = {}
        """How many of each trial's rungs Tune's scheduler has heard of."""
        self._stopped: set[int] = set()
        self._promoted: dict[int, Run] = {}

    @property
    def ending(self) -> str | None:
        return super().ending or self._searcher.ending

    def _track(self, run: Run) -> None:
        if run.parent is not None:
            return
        self._searcher.tell(run, self.plan.rungs)
        if not run.competes:
            return
        number, trial = run.number, _Trial(str(run.number))
        if number not in self._told:
            self._tune.on_trial_add(_CONTROLLER, trial)
        for level in range(self._told.setdefault(number, 0), len(run.losses)):
            self._told[number] = level + 1
            if number not in self._stopped:
                decision = self._tune.on_trial_result(_CONTROLLER, trial, self._result(run, level))
                if decision != TrialScheduler.CONTINUE:
                    self._stopped.add(number)
        self._promoted.pop(number, None)
        if run.waiting and run.resumable and number not in self._stopped:
            self._promoted[number] = run

    def _judge(self, run: Run, spending: Spending) -> int:
        is_needed = not self._complete and not spending.may_propose
        stops = run.number in self._stopped and not is_needed
        return run.step if stops else self.plan.rungs[len(run.losses)]

    def _explore(self, spending: Spending, may_propose: bool) -> Run | None:
        steps, room = self._space.steps, self._to_finish(spending)
        room -= sum(steps - self._trials[number].target for number in self._running)
        for run in self._promoted.values():
            if steps - run.step <= room:
                return replace(run, target=self.plan.rungs[len(run.losses)])
        if may_propose and steps <= room and (params := self._searcher.propose()) is not None:
            return self._trial_of(params, self.plan.rungs[0])
        if self._running or len(self._complete - {self._baseline}) >= self.plan.finishers:
            return None
        paused = [run for run in self._trials.values() if run.waiting and run.resumable]
        for run in sorted(paused, key=lambda run: (-run.step, run.losses[-1:]))[:1]:
            if steps - run.step <= room:
                return replace(run, target=steps)
        return None

    def _result(self, run: Run, level: int) -> dict[str, Any]:
        step, space = self.plan.rungs[level], self._space
        return {
            space.metric: run.losses[level] if space.mode == "min" else -run.losses[level],
            "training_iteration": math.ceil(step / space.report_every),
            "time_total_s": run.seconds * step / max(1, run.step),
            "step": step,
        }


def _make(space: Space) -> Any:
    search, reports = space.settings.search, math.ceil(space.steps / space.report_every)
    clock = search.scheduler_options.get("time_attr", "training_iteration")
    length = {"training_iteration": reports, "step": space.steps}.get(clock)
    usual: dict[str, Any] = {
        "asha": (ASHAScheduler, {"max_t": length} if length else {}),
        "median": (MedianStoppingRule, {"time_attr": clock, "grace_period": 1}),
    }
    kind, options = usual.get(space.scheduler, (space.scheduler, {}))
    made = make_given("search.scheduler", kind, options | search.scheduler_options, space)
    if not isinstance(made, ASHAScheduler | MedianStoppingRule):
        raise InputError(
            f"search.scheduler: {type(made).__name__} cannot be used. Of Ray Tune's schedulers, "
            "give an ASHAScheduler or a MedianStoppingRule, or write `scheduler: pbt`."
        )
    # Tune's schedulers refuse a property that they have already.
    made.set_search_properties(
        None if made.metric else space.metric, None if made._mode else space.mode
    )
    return made
