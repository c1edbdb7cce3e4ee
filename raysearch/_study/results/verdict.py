"""Reads the result of a confirmation from a study's record."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from ..._search.confirmation import Confirmation, Verdict, find_dropped, judge, run_key
from ..._search.state import TrialState
from ..notes import Notes
from ..objective import Objective
from ..trial import TrialRecord


@dataclass(frozen=True)
class Finalist:
    """A trial that was confirmed, or the defaults, with its runs in the order of the seeds."""

    trial: int
    """The number of the trial."""
    runs: list[TrialRecord]
    scores: list[float | None]
    """The score of each run. A run that failed has none."""
    dropped: bool
    """Whether it made only some of its runs, because one failed or it was clearly behind."""

    @property
    def mean(self) -> float | None:
        """The mean of the scores, unless a run failed."""
        return mean_and_std(self.scores)[0]

    @property
    def std(self) -> float | None:
        """The sample standard deviation of the scores, if there are two or more."""
        return mean_and_std(self.scores)[1]


@dataclass(frozen=True)
class Confirmed:
    """A confirmation that has ended."""

    plan: Confirmation
    verdict: Verdict
    finalists: list[Finalist]
    """The winner comes first, and those that were dropped come last."""


def mean_and_std(values: list[float | None]) -> tuple[float | None, float | None]:
    """Return the mean and the sample deviation. A missing value leaves both unknown."""
    known = [value for value in values if value is not None and math.isfinite(value)]
    if not known or len(known) < len(values):
        return None, None
    return statistics.fmean(known), statistics.stdev(known) if len(known) > 1 else None


def read_confirmed(
    objective: Objective, records: Iterable[TrialRecord], notes: Notes
) -> Confirmed | None:
    """Judge the confirmation runs.

    Return None until all have ended, if every finalist failed, and once more trials are complete
    or the constraints differ.
    """
    if not notes.get("confirmation"):
        return None
    plan = Confirmation(**notes["confirmation"])
    records = [record for record in records if record.competes]
    trials = [record for record in records if record.confirms is None]
    complete = sum(trial.state == TrialState.COMPLETE for trial in trials)
    if not plan.stands(complete, objective.constraints):
        return None
    ended = {
        run_key(run): run
        for run in records
        if run.state == TrialState.COMPLETE or (run.broken and not run.infrastructure_failure)
    }
    runs = {
        number: [ended[key] for key in takewhile(ended.__contains__, plan.keys_of(number))]
        for number in plan.trials
    }
    losses = {
        number: [math.inf if run.broken else objective.loss(run) for run in each]
        for number, each in runs.items()
    }
    barred = [t.number for t in trials if t.number in runs and objective.violations(t)]
    short = {number for number in runs if len(runs[number]) < len(plan.seeds)}
    if short - find_dropped(losses, len(plan.seeds), plan.baseline, barred):
        return None
    if not any(math.isfinite(sum(losses[n])) for n in runs if n not in (*short, *barred)):
        return None
    verdict = judge(losses, plan.baseline, barred)

    def order(number: int) -> tuple[bool, bool, float]:
        return number != verdict.winner, number in short, statistics.fmean(losses[number])

    def finalist(number: int) -> Finalist:
        scores = [None if run.broken else objective.score(run) for run in runs[number]]
        return Finalist(number, runs[number], scores, number in short)

    return Confirmed(plan, verdict, [finalist(number) for number in sorted(runs, key=order)])
