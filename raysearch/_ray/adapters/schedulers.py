"""Lets Ray Tune's own `ASHAScheduler` and `MedianStoppingRule` decide which trials stop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, MedianStoppingRule, TrialScheduler

from ..._base.errors import InputError
from ..._search.run import Run
from ..._search.samplers.evidence import Earlier
from ..._search.samplers.searcher import MakeSearcher, Searcher
from ..._search.schedulers.pruning import Pruning
from ..._space.space import Space
from ..compat import metric_and_mode
from .given_objects import make_given

_CONTROLLER = SimpleNamespace(get_live_trials=list)
"""The median rule asks Tune's controller for waiting trials, to pause this one for them."""


@dataclass(frozen=True)
class _Trial:
    """All that those two schedulers need of Tune's trial."""

    trial_id: str


class TuneScheduler(Pruning):
    """The scheduler that asks one of Ray Tune's, which is given as `tune`."""

    def __init__(
        self,
        tune: object,
        space: Space,
        earlier: Sequence[Earlier] = (),
        slots: int = 1,
        make_searcher: MakeSearcher = Searcher,
    ) -> None:
        if not isinstance(tune, ASHAScheduler | MedianStoppingRule):
            raise InputError(
                f"search.scheduler: {type(tune).__name__} cannot be used. Give a subclass of "
                "raysearch.Pruner, or Ray Tune's ASHAScheduler or MedianStoppingRule, or write "
                "`scheduler: pbt`."
            )
        # Tune's schedulers refuse a property that they have already.
        has = metric_and_mode(tune)
        tune.set_search_properties(
            None if has["metric"] else space.metric, None if has["mode"] else space.mode
        )
        super().__init__(space, earlier, slots, make_searcher)
        self._tune: Any = tune

    def _should_stop(self, run: Run, rung: int) -> bool:
        trial, step, space = _Trial(str(run.number)), self.plan.rungs[rung], self._space
        if rung == 0:
            self._tune.on_trial_add(_CONTROLLER, trial)
        result = {
            space.metric: run.losses[rung] if space.mode == "min" else -run.losses[rung],
            "training_iteration": math.ceil(step / space.report_every),
            "time_total_s": run.seconds * step / max(1, run.step),
            "step": step,
        }
        decision = self._tune.on_trial_result(_CONTROLLER, trial, result)
        return bool(decision != TrialScheduler.CONTINUE)


def make_named(space: Space) -> Any:
    """Return Tune's object for `asha` or `median`, with options that suit the study's length."""
    search, reports = space.settings.search, math.ceil(space.steps / space.report_every)
    clock = search.scheduler_options.get("time_attr", "training_iteration")
    length = {"training_iteration": reports, "step": space.steps}.get(clock)
    usual: dict[str, Any] = {
        "asha": (ASHAScheduler, {"max_t": length} if length else {}),
        "median": (MedianStoppingRule, {"time_attr": clock, "grace_period": 1}),
    }
    kind, options = usual[space.scheduler]
    return make_given("search.scheduler", kind, options | search.scheduler_options, space)
