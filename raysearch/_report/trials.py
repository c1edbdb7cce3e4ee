"""Lays out a table of trials, with a column for each metric and each parameter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._base.console import number
from .._study.results.study import StudyResults, Trial
from .._terminal.summary import status_of

_MOST_METRICS = 40


@dataclass(frozen=True)
class Cell:
    """One cell of a sortable table."""

    text: str
    key: float | None = None
    """The number that it sorts by. A cell with none sorts by its text."""


@dataclass(frozen=True)
class TrialTable:
    """A sortable table with a row for each trial."""

    headers: list[str]
    rows: list[tuple[Trial, list[Cell]]]


def trial_table(study: StudyResults, trials: Sequence[Trial]) -> TrialTable:
    """The declared metrics come first, then the parameters, and then the other metrics."""
    values, declared = study.compared(trials), study.declared_metrics
    others = sorted({name for trial in trials for name in trial.metrics} - {*declared})
    columns: list[tuple[str, list[Any]]] = [
        ("Trial", [trial.number for trial in trials]),
        *((name, [trial.metrics.get(name) for trial in trials]) for name in declared),
        ("State", [status_of(trial) for trial in trials]),
        ("Steps", [trial.steps for trial in trials]),
    ]
    if any(trial.parent is not None for trial in trials):
        columns.append(("Parent", [trial.parent for trial in trials]))
        columns.append(("Forked at", [trial.forked_at for trial in trials]))
    if study.constraints:
        missed = ["; ".join(t.violations) or "met" if t.metrics else None for t in trials]
        columns.append(("Constraints", missed))
    for name in dict.fromkeys(name for each in values for name in each):
        columns.append((name, [each.get(name) for each in values]))
    for name in others[:_MOST_METRICS]:
        columns.append((name, [trial.metrics.get(name) for trial in trials]))
    if any(trial.warnings for trial in trials):
        columns.append(("Warnings", [" ".join(trial.warnings) or None for trial in trials]))
    rows = [(t, [_cell(cells[row]) for _, cells in columns]) for row, t in enumerate(trials)]
    return TrialTable([name for name, _ in columns], rows)


def _cell(value: Any) -> Cell:
    is_number = type(value) in (int, float) and math.isfinite(value)
    return Cell(number(value), value if is_number else None)
