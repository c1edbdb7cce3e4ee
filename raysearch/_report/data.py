"""What a report is made from: a study's record, and its trials on one scale."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .._search.evidence import quantiles
from .._space.distributions import read_tree
from .._space.document import Document, read_document
from .._space.tree import Choice, Range, searched, values_in
from .._study.folder import StudyFolder
from .._study.trial import TrialRecord
from .._study.view import Study, read_study

BROKEN = ("failed", "diverged")

Leaf = Range | Choice


@dataclass(frozen=True)
class Entry:
    """A trial that has a score, or that broke."""

    record: TrialRecord
    score: float | None
    place: float
    """From 0, the best, to 1. Unlike scores, places compare across lengths."""
    values: dict[Leaf, Any]

    @property
    def broken(self) -> bool:
        return self.record.state in BROKEN


class Facts:
    def __init__(self, path: Path) -> None:
        self.folder = StudyFolder(path)
        self.study: Study = read_study(path)
        self.objective = self.study._manifest.objective
        self.records = [record for record in self.study._records if record.competes]
        self.document: Document | None = None
        if self.folder.space.exists():
            self.document = read_document(self.folder.space)
        self.tree = read_tree(self.document) if self.document else {}
        self.leaves = [leaf for leaf, _ in searched(self.tree)]

    @cached_property
    def entries(self) -> list[Entry]:
        """Best first. Trials are compared at the steps where some of them stopped."""
        trials = [r for r in self.records if r.confirms is None and not r.infrastructure_failure]
        stopped = {t.step for t in trials if t.state in ("paused", "pruned") and t.step == t.target}
        rungs = sorted(stopped | {self.study.steps})

        def losses(trial: TrialRecord) -> dict[int, float]:
            reached = [step for step in rungs if step <= trial.step or trial.state == "complete"]
            judged = () if trial.state in BROKEN else reached
            return {step: self.objective.at_rung(trial, step, self.study.steps) for step in judged}

        placed = [(t, found) for t in trials if (found := losses(t)) or t.state in BROKEN]
        places = quantiles([found for _, found in placed]).tolist() if placed else []
        entries = [
            Entry(trial, self.objective.score(trial), place, values_in(self.tree, trial.params))
            for (trial, _), place in zip(placed, places, strict=True)
        ]
        return sorted(entries, key=lambda entry: entry.place)

    @cached_property
    def winner(self) -> Entry | None:
        best = self.study.best
        return next((e for e in self.entries if best and e.record.number == best.number), None)

    def role(self, trial: TrialRecord) -> str | None:
        roles = {"winner": self.study.best, "defaults": self.study.baseline}
        return next((name for name, t in roles.items() if t and t.number == trial.number), None)
