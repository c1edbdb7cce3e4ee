"""Stops a study whose parameters do not reach the user's function or program.

The sign is three trials of different parameters with the same curve. They are judged at full
length, since a parameter may matter only late: so a trial that ties at a rung is not stopped there.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from ..._base.errors import StudyError
from ..._base.nested import MISSING, flatten
from ..._search.state import TrialState
from ..._space.code_kind import CodeKind
from ..._space.space import Space
from ..._study.trial import TrialRecord
from ..trial_store import TrialStore

_TRIALS = 3
"""Two trials may tie by chance."""
# A metric that counts right answers takes few values on a small data set, so ties come by chance.
_COUNTS = re.compile(r"acc|err|top|f1|prec|recall|correct|count|hit", re.IGNORECASE)
# A tie is no chance if the curve's values have so many significant digits in all.
_LEAST_DIGITS, _LEAST_DIGITS_OF_COUNTS = 3, 12
_MOST_DIGITS_OF_A_COUNT = 3  # further digits come from a division, and tell nothing apart


class SameCurves:
    """The guard that compares the trials' curves of the metric."""

    def __init__(self, space: Space, store: TrialStore, rungs: Sequence[int]) -> None:
        self._space, self._store, self._rungs = space, store, rungs
        self._by_curve: dict[tuple[float, ...], dict[str, TrialRecord]] = defaultdict(dict)
        self._tied: set[str] = set()
        self._first_values: set[float] = set()
        for trial in store.trials.values():
            if self._applies(trial):
                self._add(trial)

    def must_finish(self, trial: TrialRecord) -> bool:
        return trial.name in self._tied

    def note(self, trial: TrialRecord) -> None:
        """Check a trial at a rung or at its end. Raise if it is the third with the same curve."""
        if not self._applies(trial):
            return
        curve, same = self._add(trial)
        if len(same) < 2 or (len(set(curve)) == 1 and len(self._first_values) > 1):
            return  # models that learn nothing have one flat curve, whatever their parameters
        if trial.state != TrialState.COMPLETE:
            if len(same) <= _TRIALS and len(self._tied) < _TRIALS:
                self._tied.add(trial.name)
                self._store.save(trial)  # so that the scheduler hears of it
            return
        full = [other for other in same if other.state == TrialState.COMPLETE]
        full = [other for other in full if other.step == trial.step]
        if len(full) >= _TRIALS and not _is_coarse(self._space.scored_by[0], curve):
            self._store.storage.note(same_curves=trial.problem)
            raise StudyError(self._explain(full))

    def _applies(self, trial: TrialRecord) -> bool:
        was_told = self._store.storage.notes.get("same_curves") == trial.problem
        is_own = trial.confirms is None and trial.parent is None
        searches = is_own and trial.competes and bool(trial.reports)
        # An Optuna objective asks for each of its parameters, so they surely reach it.
        may_ignore = self._space.kind in (CodeKind.FUNCTION, CodeKind.PROGRAM)
        return may_ignore and searches and not trial.broken and not was_told

    def _add(self, trial: TrialRecord) -> tuple[tuple[float, ...], list[TrialRecord]]:
        """Return the trial's curve, and one trial for each set of parameters that has given it."""
        metric, key = self._space.scored_by[0], repr(trial.params)
        curve = tuple(report.metrics[metric] for report in trial.reports)
        self._first_values.add(curve[0])
        self._by_curve[curve][key] = trial
        for count, report in enumerate(trial.reports[:-1], 1):
            if report.step in self._rungs:
                self._by_curve[curve[:count]].setdefault(key, trial)
        return curve, list(self._by_curve[curve].values())

    def _explain(self, trials: list[TrialRecord]) -> str:
        values = [flatten(trial.params) for trial in trials]
        names = dict.fromkeys(name for each in values for name in each)
        differing = [n for n in names if len({repr(v.get(n, MISSING)) for v in values}) > 1]
        where = (
            "the command at the top of output.txt"
            if self._space.kind is CodeKind.PROGRAM
            else "config"
        )
        return (
            f"Trials {', '.join(str(trial.number) for trial in trials)} gave the same "
            f"{self._space.scored_by[0]} at every report, to the last digit, though they differ in "
            f"{', '.join(differing)}. So these parameters change nothing: check that the code "
            f"reads them from {where}, and uses them. If all is as you meant it, the same command "
            "again continues."
        )


def _is_coarse(metric: str, curve: Sequence[float]) -> bool:
    """Say whether a curve has so few digits that different models may well share it."""
    digits = [len(Decimal(repr(value)).normalize().as_tuple().digits) for value in set(curve)]
    if _COUNTS.search(metric):
        return (
            sum(min(count, _MOST_DIGITS_OF_A_COUNT) for count in digits) < _LEAST_DIGITS_OF_COUNTS
        )
    return sum(digits) < _LEAST_DIGITS
