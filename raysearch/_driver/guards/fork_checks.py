"""Sees that a program's forks really train with their new values, so that their recipes are true.

The worker tells of old values in what a fork saves. Here forks are also compared with their
siblings and their parent. A value that is not taken up is left alone by all later forks.
"""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from ..._base.nested import flatten
from ..._search.state import TrialState
from ..._space.code_kind import CodeKind
from ..._space.recipe import changes, stage_at
from ..._space.space import Space
from ..._study.trial import TrialRecord
from ..._worker.messages import Reported
from ..trial_store import TrialStore

log = logging.getLogger("raysearch")

_ADVICE = "Have the program take such values from its arguments when it resumes."


class _Outcome(NamedTuple):
    """What a stretch of training has led to."""

    number: int
    params: dict[str, Any]
    model: Any
    """The metric, with a sample of the weights or else the checksums of the saved files."""
    rates: tuple[float, ...]


class ForkChecks:
    """The guard that finds the parameters which a program ignores when it resumes.

    `source` is the version of the code. What an earlier one ignored is tried again.
    """

    def __init__(self, space: Space, store: TrialStore, source: str) -> None:
        self._applies, self._store = space.kind is CodeKind.PROGRAM, store
        self._is_imposed = space.settings.impose_schedule is not None
        self._metric, self._source = space.scored_by[0], source
        self._starts: dict[str, int] = {}
        self._latest: dict[str, Reported] = {}
        self._outcomes: dict[tuple[int, int, int], list[_Outcome]] = {}
        """By the trial whose checkpoint the stretch began with, its first step and its last."""

    @property
    def ignored(self) -> dict[str, int]:
        """The parameters that forks cannot change, each with the step at which that showed."""
        return self._store.storage.notes.get("ignored_by_forks", {}).get(self._source, {})

    def note_start(self, trial: TrialRecord) -> None:
        self._starts[trial.name] = trial.step

    def note_report(self, name: str, result: Reported) -> None:
        if self._applies:
            self._latest[name] = result

    def note_old_values(self, trial: TrialRecord, names: Iterable[str], step: int) -> None:
        """Note that a worker saw a trial keep these values, which change at `step`."""
        self._ignore(names, step, f"{trial.name} saved the old value again, and not the new")

    def compare(self, trial: TrialRecord) -> None:
        """Compare a trial whose segment has ended with those that began at the same checkpoint."""
        latest, start = self._latest.pop(trial.name, None), self._starts.pop(trial.name, 0)
        if not (start and latest and trial.reports and trial.confirms is None):
            return
        report = trial.reports[-1]
        files = report.model and sorted(report.model.checksums.values())
        model = (report.metrics[self._metric], latest.samples or files)
        own = _Outcome(trial.number, stage_at(trial.stages, start).params, model, latest.rates)
        origin = trial.number if trial.inherited != start else trial.parent
        others = self._outcomes.setdefault((origin or 0, start, trial.step), [])
        for other in others:
            names, pair = (
                changes(other.params, own.params),
                f"trials {other.number} and {own.number}",
            )
            if model[1] and model == other.model:
                self._ignore(names, start, f"{pair} differ there, and ended with the same weights")
            elif any(own.rates) and own.rates == other.rates:
                rates = filter(self._sets_the_rate, names)
                self._ignore(rates, start, f"{pair} differ there, and applied the same rates")
        others.append(own)

    def error_of(self, trial: TrialRecord) -> str | None:
        """Say why a trial's recipe is not what it has trained with, if that is so."""
        names = {
            name
            for old, new in pairwise(trial.recipe)
            for name in changes(old.params, new.params)
            if self.ignored.get(name, math.inf) <= new.step < trial.step
        }
        if not names:
            return None
        return f"the program did not take up the new {', '.join(sorted(names))}. {_ADVICE}"

    def _ignore(self, names: Iterable[str], step: int, evidence: str) -> None:
        names = filter(self._must_show, names)
        if not (new := [name for name in names if step < self.ignored.get(name, math.inf)]):
            return
        log.warning(
            "The program does not take up a new %s when it resumes: %s. Forks that changed it "
            "fail, and later forks leave it alone. %s",
            *(" or ".join(new), evidence, _ADVICE),
        )
        self._store.storage.note(
            ignored_by_forks={self._source: self.ignored | dict.fromkeys(new, step)}
        )
        self.fail_untrue_recipes()

    def fail_untrue_recipes(self) -> None:
        """Fail the trials that have such a recipe. One that runs is judged when it ends."""
        for trial in list(self._store.trials.values()) if self.ignored else ():
            is_judged = trial.competes and not (trial.broken or trial.state == TrialState.RUNNING)
            if is_judged and (error := self.error_of(trial)):
                self._store.save(replace(trial, state=TrialState.FAILED, error=error))

    def _must_show(self, name: str) -> bool:
        """Two policies may agree for a while. And we apply an imposed schedule ourselves."""
        is_rate = name == "schedule.base_lr" and not self._is_imposed
        return is_rate or not name.startswith("schedule.")

    def _sets_the_rate(self, name: str) -> bool:
        """Say whether the rates with which the trials began were in proportion to a parameter."""
        rates: dict[float, float] = {}
        for trial in self._store.trials.values():
            value = flatten(trial.stages[0].params).get(name)
            curves = trial.reports[0].curves if trial.reports and trial.competes else {}
            applied = [points[0][1] for key, points in curves.items() if key.split("/")[0] == "lr"]
            if isinstance(value, float) and value and any(applied):
                rates[value] = max(applied) / value
        return len(rates) > 1 and math.isclose(min(rates.values()), max(rates.values()))
