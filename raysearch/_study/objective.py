"""Scores and ranks trials."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile

from .._search.halving import signed
from .._search.state import TrialState
from .trial import AVERAGED, Report, TrialRecord


@dataclass(frozen=True)
class Objective:
    metric: str
    mode: str
    use: str = "best"
    """Which report is a trial's score: its best or its last."""

    def report(self, trial: TrialRecord) -> Report | None:
        """Return the report that gives the trial its score.

        If the trial saved any model, that is the best report whose model was saved, so the score
        is that of the model which an export hands over. Of equals, it is the latest.
        """
        if self not in trial.cache:
            trial.cache[self] = self._choose(trial.reports)
        return trial.cache[self]

    def with_report(self, trial: TrialRecord, report: Report) -> TrialRecord:
        """Add a report, or replace that of the same step, without scoring the others again."""
        reports, index = trial.reports, len(trial.reports)
        while index and reports[index - 1].step > report.step:
            index -= 1
        earlier = reports[:index]
        if earlier and earlier[-1].step == report.step:
            earlier = earlier[:-1]
        changed = replace(trial, reports=(*earlier, report, *reports[index:]), saved=None)
        best = self.report(trial)
        if best and best.step != report.step:
            changed.cache[self] = self._choose([best, report])
        elif best and best.metrics == report.metrics and report.model:
            changed.cache[self] = report
        return changed

    def score(self, trial: TrialRecord) -> float | None:
        report = self.report(trial)
        return report.metrics.get(self.metric) if report else None

    def loss(self, trial: TrialRecord) -> float:
        """Return the score, signed so that lower is better."""
        return signed(self.score(trial), self.mode)

    def at_rung(self, trial: TrialRecord, step: int, steps: int) -> float:
        """Return the loss that a rung judges by: the lower of its own and its averaged weights'.

        At the full length of `steps` only the trial's score counts, as that model is the one kept.
        """
        if step >= steps:
            return self.loss(trial)
        reports = list(takewhile(lambda report: report.step <= step, trial.reports))
        judged = reports[-1:] if self.use == "last" else reports
        scores = [report.metrics.get(self.metric) for report in judged]
        for report in judged:
            scores += [score for _, score in report.curves.get(AVERAGED + self.metric, ())]
        return min((signed(score, self.mode) for score in scores), default=math.inf)

    def rank(self, trial: TrialRecord) -> tuple[bool, bool, float, float, int]:
        """Return the leaderboard's sort key.

        Complete trials come first, by score alone. The others follow by how far they got, then
        failures, and last the trials of another problem.
        """
        progress = math.inf if trial.state == TrialState.COMPLETE else trial.step
        return not trial.competes, trial.broken, -progress, self.loss(trial), trial.number

    def _choose(self, reports: Iterable[Report]) -> Report | None:
        def order(report: Report) -> tuple[float, ...]:
            if self.use == "last":
                return (-report.step,)
            loss = signed(report.metrics.get(self.metric), self.mode)
            return report.model is None, loss, -report.step

        return min(reports, key=order, default=None)
