"""Scores and ranks trials."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from statistics import median_low

from .._base.errors import StudyError, suggest
from .._search.leaders import Candidate, Rank, leaderboard_rank, pareto_front
from .._search.noise import report_noise
from .._search.run import signed
from .._search.state import TrialState
from .._space.constraints import Constraint
from .._space.objectives import MEASURED, SECONDS_PER_STEP
from .._space.recipe import up_to
from .trial import AVERAGED, Report, TrialRecord

_RECENT_REPORTS = 3
"""A mean over more would lag behind a trial that is still learning."""
_REPORTS_FOR_NOISE = 10
"""Older reports were made at other rates and losses, whose noise was another."""


@dataclass(frozen=True)
class Objective:
    metric: str
    mode: str
    use: str = "best"
    """Which report is a trial's score: its best or its last."""
    others: tuple[tuple[str, str], ...] = ()
    """The name and the mode of each further objective."""
    constraints: tuple[Constraint, ...] = ()
    scored_by: tuple[str, str] | None = None
    """The name and the mode of the metric that picks the best report, if it is not `metric`."""

    @property
    def objectives(self) -> dict[str, str]:
        """The mode of each objective, by name. The first is `metric`."""
        return {self.metric: self.mode} | dict(self.others)

    @property
    def other_metrics(self) -> list[str]:
        """The names besides `metric` that the objectives and the constraints need."""
        names = dict.fromkeys([*self.objectives, *(each.metric for each in self.constraints)])
        return list(names)[1:]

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
        if self.scored_by:
            return self.values(trial).get(self.metric)
        report = self.report(trial)
        return report.metrics.get(self.metric) if report else None

    def loss(self, trial: TrialRecord) -> float:
        """Return the score, signed so that lower is better."""
        return signed(self.score(trial), self.mode)

    def scoring_loss(self, trial: TrialRecord) -> float:
        """Return the loss that a later report must match to become the trial's scored one."""
        report = self.report(trial)
        return self._scoring_loss(report) if report else math.inf

    def at_rung(self, trial: TrialRecord, step: int, steps: int) -> float:
        """Return the loss that a rung judges by: the lower of its own and its averaged weights'.

        At the full length of `steps` only the trial's score counts, as that model is the one kept.
        """
        if step >= steps:
            return self.loss(trial)
        reports = list(takewhile(lambda report: report.step <= step, trial.reports))
        if self.scored_by:
            return signed(self._values(self._choose(reports), reports).get(self.metric), self.mode)
        return self._lowest(reports[-1:] if self.use == "last" else reports)

    def latest(self, trial: TrialRecord) -> float:
        """Return the loss that forks are compared by. An earlier best may be their parent's."""
        return self._lowest(trial.reports[-1:])

    def recent(self, trial: TrialRecord) -> float:
        """Return the mean of `latest` over the trial's last few reports."""
        losses = [self._lowest([report]) for report in trial.reports[-_RECENT_REPORTS:]]
        return sum(losses) / len(losses) if losses else math.inf

    def noise(self, trial: TrialRecord) -> float:
        """Return the standard deviation of `latest`.

        Averaged weights are steadier, so where they are scored, the other reports do not count.
        """
        averaged = [report for report in trial.reports if AVERAGED + self.metric in report.curves]
        judged = (averaged or trial.reports)[-_REPORTS_FOR_NOISE:]
        return report_noise([(report.step, self._lowest([report])) for report in judged])

    def _lowest(self, judged: Sequence[Report]) -> float:
        scores = [report.value(self.metric) for report in judged]
        for report in judged:
            scores += [score for _, score in report.curves.get(AVERAGED + self.metric, ())]
        return min((signed(score, self.mode) for score in scores), default=math.inf)

    def values(self, trial: TrialRecord) -> dict[str, float]:
        """Return all metrics of the scored report, with the `other_metrics` that it lacks.

        Code may give those once, or only now and then, so the nearest report that has one counts.
        What the worker measures is that of the whole trial: the median time, and the most memory.
        """
        return self._values(self.report(trial), trial.reports)

    def others_at(self, trial: TrialRecord, step: int) -> tuple[float, ...]:
        """Return the further objectives' losses at a rung, then the excess over each limit.

        They are those of the report that would be scored if the trial ended there. NaN stands for
        a metric that it has not reported.
        """
        reports = list(takewhile(lambda report: report.step <= step, trial.reports))
        values = self.values(trial) | self._values(self._choose(reports), reports)
        row = [signed(values[n], mode) if n in values else math.nan for n, mode in self.others]
        for constraint in self.constraints:
            row += constraint.excesses(values.get(constraint.metric))
        return tuple(row)

    def violations(self, trial: TrialRecord, so_far: bool = False) -> list[str]:
        """Describe each constraint that the trial misses. `so_far` excuses missing metrics."""
        values = self.values(trial) if self.constraints else {}
        checked = [each for each in self.constraints if each.metric in values or not so_far]
        pairs = [(constraint, values.get(constraint.metric)) for constraint in checked]
        return [each.violation(value) for each, value in pairs if not each.is_met(value)]

    def refuse_unreported(self, trials: Iterable[TrialRecord]) -> None:
        """Raise `StudyError` if a trial is complete, and none has reported a metric it needs."""
        missing, seen = self.other_metrics, dict[str, float]()
        for trial in trials if missing else ():
            if trial.state == TrialState.COMPLETE and trial.competes:
                seen |= self.values(trial)
                if not (missing := [name for name in missing if name not in seen]):
                    return
        if seen:
            key = "metric" if missing[0] in self.objectives else "constraints"
            raise StudyError(
                f"`{key}` names '{missing[0]}', but no complete trial has reported it. "
                f"{suggest(missing[0], seen)} Fix the name, or have the code report it, and run "
                "the same command."
            )

    def can_win(self, trial: TrialRecord) -> bool:
        """Return whether it is a complete trial of today's problem that meets the constraints."""
        is_complete = trial.state == TrialState.COMPLETE and trial.confirms is None
        return is_complete and trial.competes and not self.violations(trial)

    def may_win_early(self, trial: TrialRecord) -> bool:
        """Return whether an unfinished trial holds a model whose score more training cannot undo.

        That is so under `score: best`, with one objective.
        """
        if self.use != "best" or self.others or self.scored_by:
            return False
        waits = trial.state in (TrialState.PAUSED, TrialState.PRUNED) and not trial.stopped
        report = self.report(trial)
        competes = trial.competes and trial.confirms is None and not self.violations(trial)
        return waits and competes and bool(report and report.model)

    def as_scored(self, trial: TrialRecord) -> TrialRecord:
        """Return the trial without the changes of its values that came after its score."""
        if not trial.recipe or not (report := self.report(trial)):
            return trial
        params, recipe = up_to(trial.recipe, trial.params, report.step)
        return replace(trial, params=params, recipe=recipe)

    def front(self, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
        """Return the trials that can win and that no other dominates, best in `metric` first.

        Of trials that are equal in every objective, only the earliest is listed. A pruned
        trial is listed if it beats every complete one. A paused one may yet be finished.
        """
        able = {
            trial.number: trial
            for trial in trials
            if self.can_win(trial) or (trial.ended and self.may_win_early(trial))
        }
        candidates = (
            Candidate(self._losses(trial), number, trial.state == TrialState.COMPLETE)
            for number, trial in able.items()
        )
        return [able[each.number] for each in pareto_front(candidates)]

    def rank(self, trial: TrialRecord) -> Rank:
        """Return the leaderboard's sort key.

        Among complete trials, those that meet the constraints come first, by their objectives in
        turn. The rest follow by how far they miss.
        """
        is_complete = trial.state == TrialState.COMPLETE
        losses = self._losses(trial)
        return leaderboard_rank(
            trial.number,
            losses=(self._shortfall(trial), *losses) if is_complete else losses[:1],
            progress=math.inf if is_complete else trial.step,
            broken=trial.broken,
            competes=trial.competes,
        )

    def _losses(self, trial: TrialRecord) -> tuple[float, ...]:
        values = self.values(trial) if self.others else {}
        return self.loss(trial), *(signed(values.get(name), mode) for name, mode in self.others)

    def _shortfall(self, trial: TrialRecord) -> float:
        """Return how far a trial misses the constraints in all. It is 0 only if it meets them."""
        if not self.violations(trial):
            return 0.0
        values = self.values(trial)
        excesses = [e for each in self.constraints for e in each.excesses(values.get(each.metric))]
        return sum(math.inf if math.isnan(e) else max(e, math.ulp(0)) for e in excesses)

    def _values(self, report: Report | None, reports: Sequence[Report]) -> dict[str, float]:
        if report is None:
            return {}
        values = dict(report.metrics)
        for name in (name for name in self.other_metrics if name not in values):
            if having := [other for other in reports if name in other.metrics]:
                nearest = min(having, key=lambda other: abs(other.step - report.step))
                values[name] = nearest.metrics[name]
        for name in MEASURED:
            measured = [other.usage[name] for other in reports if name in other.usage]
            if measured and name not in values:
                values[name] = (median_low if name == SECONDS_PER_STEP else max)(measured)
        return values

    def _choose(self, reports: Iterable[Report]) -> Report | None:
        def order(report: Report) -> tuple[float, ...]:
            if self.use == "last":
                return (-report.step,)
            return report.model is None, self._scoring_loss(report), -report.step

        return min(reports, key=order, default=None)

    def _scoring_loss(self, report: Report) -> float:
        name, mode = self.scored_by or (self.metric, self.mode)
        return signed(report.metrics.get(name), mode)
