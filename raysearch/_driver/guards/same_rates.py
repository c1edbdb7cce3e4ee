"""Stops a study in which trials that were given different learning rates all train at the same.

A config file or a line of code then overrides the parameter. Trials are judged at full length,
since a warm-up may be the same for all. So one trial that ties at a rung is not stopped there.
"""

import re

from ..._base.errors import StudyError
from ..._base.nested import dig, dotted
from ..._search.state import TrialState
from ..._space.params.tree import searched
from ..._space.space import Space
from ..._study.trial import TrialRecord
from ..._worker.messages import Reported
from ..trial_store import TrialStore

_RATE = re.compile(r"((base|init|initial|max|peak|[gd])_?)?(b?lr|learning_?rate)(0|_?[gd])?")
"""Only a name can say that a parameter is meant to be the rate itself."""


class SameRates:
    """The guard that compares the rates which the hook saw each trial's optimisers apply."""

    def __init__(self, space: Space, store: TrialStore) -> None:
        self._store = store
        paths = [leaf.path for leaf, when in searched(space.tree) if not when]
        names = {
            path: re.split(r"[.]", str(path[-1]).lower().replace("-", "_"))[-1] for path in paths
        }
        self._paths = [
            path
            for path, name in names.items()
            if space.kind.has_own_loop and _RATE.fullmatch(name)
        ]
        self._applied: dict[str, dict[int, tuple[float, ...]]] = {}
        """For each trial and step, the highest rates so far and the last."""
        self._tied: str | None = None

    def must_finish(self, trial: TrialRecord) -> bool:
        return trial.name == self._tied

    def note_report(self, trial: TrialRecord, result: Reported) -> None:
        if self._paths and result.rates and trial.confirms is None and not trial.recipe:
            steps = self._applied.setdefault(trial.name, {})
            steps[result.report.step] = result.rates

    def note(self, trial: TrialRecord) -> None:
        """Check a trial at a rung or at its end. Raise if the rates are shown not to arrive."""
        if self._store.storage.notes.get("same_rates") == trial.problem:
            return
        rates = {name: steps.get(trial.step) for name, steps in self._applied.items()}
        there = [self._store.trials[name] for name, applied in rates.items() if applied]
        if not rates.get(trial.name) or len({rates[other.name] for other in there}) > 1:
            return
        if trial.state != TrialState.COMPLETE:
            if self._tied is None and len({self._given(other) for other in there}) > 1:
                self._tied = trial.name
                self._store.save(trial)  # so that the scheduler hears of it
            return
        full = [other for other in there if other.state == TrialState.COMPLETE]
        if len({self._given(other) for other in full}) > 1:
            self._store.storage.note(same_rates=trial.problem)
            raise StudyError(self._explain(full, (rates[trial.name] or ())[0]))

    def _given(self, trial: TrialRecord) -> str:
        return ", ".join(f"{dotted(path)}={dig(trial.params, path)}" for path in self._paths)

    def _explain(self, trials: list[TrialRecord], rate: float) -> str:
        given = "; ".join(f"trial {trial.number} had {self._given(trial)}" for trial in trials)
        return (
            f"Trials that were given different learning rates all trained at the same ones, up to "
            f"{rate:g}: {given}. So something overrides the rate, such as a config file or a "
            "checkpoint that the code reads after its arguments. Search the rate where the code "
            "takes it from. If all is as you meant it, the same command again continues."
        )
