"""Sums up what a study spent and saved, and what went wrong in it."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from .._study.trial import TrialRecord
from .data import ReportData

_NUMBER = re.compile(r"-?\b(0x\w+|\d[\d.]*(e[-+]?\d+)?|nan\b|inf\b)")


@dataclass(frozen=True)
class Savings:
    """The training that a study spent, and that which early stopping saved."""

    stopped: int
    spent_trainings: float
    spent_s: float
    saved_trainings: float
    saved_s: float
    """An estimate: each stopped trial's missing steps, at its own pace."""


@dataclass(frozen=True)
class Failure:
    """The trials that failed with the same error."""

    error: str
    trials: list[TrialRecord]
    output: str
    """The last lines of the first of them."""


def count_savings(data: ReportData) -> Savings:
    steps, records = data.study.steps, data.records
    stopped = [
        r for r in records if r.state in ("pruned", "paused") and r.inherited < r.step == r.target
    ]

    usual = [pace for record in records for pace in _paces(record)] or [0.0]
    return Savings(
        stopped=len(stopped),
        spent_trainings=sum(max(0, record.step - record.inherited) for record in records) / steps,
        spent_s=sum(report.seconds for record in records for report in record.reports),
        saved_trainings=sum(steps - record.step for record in stopped) / steps,
        saved_s=sum(median(_paces(r) or usual) * (steps - r.step) for r in stopped),
    )


def _paces(record: TrialRecord) -> list[float]:
    """List the seconds of a step in each report but the first, which includes the code's start."""
    own = (pair for pair in pairwise(record.reports) if pair[0].step > record.inherited)
    return [after.seconds / (after.step - before.step) for before, after in own]


def group_failures(data: ReportData) -> list[Failure]:
    """Group failures by cause, commonest first. Numbers in an error are ignored."""
    causes = defaultdict(list)
    for record in data.records:
        if record.broken:
            line = (record.error or "").partition("\n")[0]
            causes[_NUMBER.sub("#", line)].append(record)
    groups = sorted(causes.values(), key=len, reverse=True)
    return [
        Failure(group[0].error or "", group, "\n".join(data.folder.files(group[0]).last_lines()))
        for group in groups
    ]
