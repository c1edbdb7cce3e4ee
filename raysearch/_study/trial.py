"""What is recorded about a trial, and how it is scored."""

import math
from dataclasses import dataclass, field
from typing import Any

from .._search.halving import signed

AVERAGED = "averaged/"
"""Before the metric's name, the curve of the scores of averaged weights."""


def trial_name(number: int, confirmation: bool = False) -> str:
    return f"{'confirm' if confirmation else 'trial'}-{number:04d}"


@dataclass(frozen=True, kw_only=True)
class Report:
    step: int
    """The number of updates made so far."""
    metrics: dict[str, float]
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """Training losses and rates since the report before; at a rung, the averaged weights' score."""
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    """Spent on it since the report before."""
    time: float = 0.0
    resumable: bool = True
    """Whether the trial could go on from here after a pause."""


@dataclass(frozen=True, kw_only=True)
class TrialRecord:
    number: int
    params: dict[str, Any]
    seed: int
    target: int
    """The step that it was last sent to."""
    state: str = "running"
    reports: tuple[Report, ...] = ()
    saved: int | None = None
    """The step of a checkpoint that Ctrl-C had it make since its last report."""
    error: str | None = None
    blameless: bool = False
    """It failed through a lost node, file or disk, or its checkpoint: not through its settings."""
    confirms: int | None = None
    """Set for a confirmation run: the trial that it repeats. Such runs are numbered apart."""
    source: str = ""
    """The version of the trainable's source that it last ran."""
    run_id: str | None = None
    started: float = 0.0

    @property
    def name(self) -> str:
        return trial_name(self.number, self.confirms is not None)

    @property
    def step(self) -> int:
        return self.reports[-1].step if self.reports else 0

    @property
    def resumable(self) -> bool:
        return not self.reports or self.reports[-1].resumable

    @property
    def broken(self) -> bool:
        return self.state in ("failed", "diverged")


@dataclass(frozen=True)
class Objective:
    metric: str
    mode: str
    use: str = "best"
    """Which report is a trial's score: its best or its last."""

    def report(self, trial: TrialRecord, up_to: float = math.inf) -> Report | None:
        """The report that stands for the trial. Of equals, the latest."""
        reports = [report for report in reversed(trial.reports) if report.step <= up_to]
        candidates = reports[:1] if self.use == "last" else reports
        return min(
            candidates, key=lambda r: signed(r.metrics.get(self.metric), self.mode), default=None
        )

    def score(self, trial: TrialRecord, up_to: float = math.inf) -> float | None:
        report = self.report(trial, up_to)
        return report.metrics.get(self.metric) if report else None

    def loss(self, trial: TrialRecord, up_to: float = math.inf) -> float:
        return signed(self.score(trial, up_to), self.mode)

    def at_rung(self, trial: TrialRecord, step: int, steps: int) -> float:
        """The loss that a rung judges by: the trial's own or, if better, its averaged weights'.

        At the full length of `steps` only its own counts, as those are the weights that are kept.
        """
        averaged = [
            signed(score, self.mode)
            for report in (trial.reports if step < steps else ())
            for at, score in report.curves.get(AVERAGED + self.metric, ())
            if at == step or (at < step and self.use == "best")
        ]
        return min([self.loss(trial, step), *averaged])

    def rank(self, trial: TrialRecord) -> tuple[bool, bool, int, float, int]:
        """Sorts the leaderboard: complete trials, then those that got furthest, then failures."""
        return trial.broken, trial.state != "complete", -trial.step, self.loss(trial), trial.number
