"""The data behind the HTML report: a study's record, and its trials on one scale."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from .._search.samplers.evidence import quantiles
from .._search.state import TrialState
from .._space.params.distributions import read_tree
from .._space.params.suggested import suggested_tree
from .._space.params.tree import Choice, Range, searched, values_in
from .._space.recipe import up_to
from .._space.yaml.document import Document
from .._study.folder import StudyFolder
from .._study.objective import Objective
from .._study.results.study import StudyResults, Trial, read_study
from .._study.trial import Report, TrialRecord

Leaf = Range | Choice

_MOST_STEPS = 6


@dataclass(frozen=True)
class Entry:
    """A trial that has a score, or that broke."""

    record: TrialRecord
    trial: Trial
    place: float
    """From 0, the best, to 1. Unlike scores, places compare across lengths."""
    values: dict[Leaf, Any]
    """Its point in the space. A fork has none, since it has had several."""
    wins: bool
    """A winner counts as complete, even if it was stopped early."""

    @property
    def complete(self) -> bool:
        return self.record.state == TrialState.COMPLETE or self.wins


class ReportData:
    """A study's competing trials, placed on one scale for the HTML report."""

    def __init__(self, study: StudyResults, document: Document | None) -> None:
        self.study, self.document = study, document
        self.folder = study.folder
        self.objective = study.manifest.objective
        self.records = [record for record in study.records if record.competes]
        self.tree = read_tree(document) if document else {}
        self.written_tree = self.tree
        self.tree = suggested_tree(record.distributions for record in self.records) | self.tree
        """With the distributions that an Optuna objective has asked for."""
        self.leaves = [leaf for leaf, _ in searched(self.tree)]
        self._trials = {trial.number: trial for trial in study.trials}
        self._judged = [
            record
            for record in self.records
            if record.confirms is None and not record.infrastructure_failure
        ]

    @classmethod
    def read(cls, path: Path) -> Self:
        folder = StudyFolder(path)
        return cls(read_study(path), folder.read_space() if folder.has_space else None)

    @cached_property
    def rungs(self) -> list[int]:
        """The steps at which trials were stopped or paused, and then the full length."""
        waiting = (TrialState.PAUSED, TrialState.PRUNED)
        stops = {r.step for r in self._judged if r.state in waiting and 0 < r.step == r.target}
        return sorted(stops | {self.study.steps})

    @cached_property
    def compared_steps(self) -> list[int]:
        """The rungs at which the charts can compare trials."""
        *early, full = self.rungs
        return [*early[:: math.ceil(len(early) / (_MOST_STEPS - 1)) or 1], full]

    @cached_property
    def entries(self) -> list[Entry]:
        """The trials in the order of the first objective, best first."""
        return self._placed(self.objective)

    @cached_property
    def winner(self) -> Entry | None:
        return self.entry(self.study.best)

    @cached_property
    def founder(self) -> Entry | None:
        """The trial that the winner began as, which is the winner itself unless that is a fork."""
        return self.entry(self.study.lineage(self.study.best)[0]) if self.study.best else None

    def entry(self, trial: Trial | None) -> Entry | None:
        return next((entry for entry in self.entries if entry.trial is trial), None)

    def entries_by(self, metric: str) -> list[Entry]:
        """Return the trials in the order of one of the objectives."""
        if metric == self.study.metric:
            return self.entries
        return self._placed(Objective(metric, self.study.objectives[metric], self.objective.use))

    def report_at(self, entry: Entry, step: int) -> Report | None:
        """Return the report that gave a trial its score as of `step`, if it got that far."""
        record = entry.record
        if step >= self.study.steps:
            return self.objective.report(record) if entry.complete else None
        if not entry.complete and record.step < step:
            return None
        earlier = tuple(replace(r, model=None) for r in record.reports if r.step <= step)
        return self.objective.report(replace(record, reports=earlier))

    def point_at(self, entry: Entry, step: int) -> dict[Leaf, Any]:
        """Return the values that a fork had when it made its score as of `step`.

        Until it forks it is its parent's twin, and has none. The winner always has them.
        """
        record, report = entry.record, self.report_at(entry, step)
        if not report or (report.step <= record.inherited and not entry.wins):
            return {}
        return values_in(self.tree, up_to(record.recipe, record.params, report.step)[0])

    def role(self, trial: Trial) -> str | None:
        if trial is self.study.best:
            return "winner"
        if trial is self.study.nearest:
            return "nearest"
        return "defaults" if trial is self.study.baseline else None

    def training_spent(self) -> tuple[dict[str, float], float]:
        """Return the full trainings spent by the time of each run's last report, and in all."""
        stretches = []
        for record in self.records:
            before = record.forked_at or 0
            for report in (each for each in record.reports if each.step > record.inherited):
                stretches.append((report.time, report.step - before, record.name))
                before = report.step
        spent, reached = 0, {}
        for _, steps, name in sorted(stretches, key=lambda stretch: stretch[0]):
            spent += steps
            reached[name] = spent / self.study.steps
        return reached, spent / self.study.steps

    def leaders_in_turn(self) -> list[tuple[float, Entry]]:
        """List each complete trial that took the lead, with the training spent by then."""
        reached, _ = self.training_spent()
        eligible = [e for e in self.entries if e.complete and e.trial.feasible and e.record.reports]
        leaders, best = [], math.inf
        for entry in sorted(eligible, key=lambda entry: reached[entry.record.name]):
            if (loss := self.objective.loss(entry.record)) < best:
                leaders.append((reached[entry.record.name], entry))
                best = loss
        return leaders

    def _placed(self, objective: Objective) -> list[Entry]:
        def losses(record: TrialRecord) -> dict[int, float]:
            if record.broken:
                return {}
            complete = record.state == TrialState.COMPLETE
            reached = [step for step in self.rungs if step <= record.step or complete]
            return {step: objective.at_rung(record, step, self.study.steps) for step in reached}

        placed = [(r, found) for r in self._judged if (found := losses(r)) or r.broken]
        places = quantiles([found for _, found in placed]).tolist() if placed else []

        def point(record: TrialRecord) -> dict[Leaf, Any]:
            return values_in(self.tree, record.params) if record.parent is None else {}

        best = self.study.best.number if self.study.best else None
        entries = [
            Entry(record, self._trials[record.number], place, point(record), record.number == best)
            for (record, _), place in zip(placed, places, strict=True)
        ]
        return sorted(entries, key=lambda entry: entry.place)
