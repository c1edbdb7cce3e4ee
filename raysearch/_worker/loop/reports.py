"""Turns the readings of code with its own loop into reports for the driver."""

import math
import time
from collections import defaultdict

from ..._search.run import signed
from ..._study.trial import Report
from ..job import LoopJob
from ..messages import Reported
from ..reading import Reading

# Code may log at every batch. Reports then reach the driver a twentieth of the steps so far apart,
# and those between them travel as points of a curve.
_THINNING = 20


class Reports:
    """The readings that have been counted as steps and not yet sent."""

    def __init__(self, job: LoopJob, step: int) -> None:
        self._job, self.step = job, step
        self._sent, self._sent_at, self._best = step, time.time(), math.inf
        self._unsent: list[tuple[int, Reading]] = []
        self.sent: set[int] = set()
        """The steps that the driver has as reports of their own, so that they can get a model."""

    @property
    def due(self) -> bool:
        """Whether the newest must be sent on its own."""
        gap = max(self._job.report_every, self.step // _THINNING)
        has_checkpoint = self._unsent[-1][1].checkpoint is not None
        return has_checkpoint or self.step - self._sent >= gap or self.step in self._job.rungs

    def add(self, reading: Reading) -> None:
        self.step += reading.span
        self._unsent.append((self.step, reading))

    def flush(self, also: frozenset[int] = frozenset()) -> list[Reported]:
        """Returns the newest report, those of the steps in `also`, and the best if it is new.

        So thinning never changes a score.
        """
        if not self._unsent:
            return []
        unsent, self._unsent = self._unsent, []
        loss, best = min((self.loss(reading), step) for step, reading in unsent)
        steps = {*also, self.step}
        if loss < self._best and self._job.retention.score == "best":
            steps.add(best)
        self._best = min(self._best, loss)
        reported, first = [], 0
        for index, (step, _) in enumerate(unsent):
            if step in steps:
                reported.append(self._reported(unsent[first : index + 1]))
                first = index + 1
        return reported

    def loss(self, reading: Reading) -> float:
        return signed(reading.metrics[self._job.metric], self._job.mode)

    def _reported(self, readings: list[tuple[int, Reading]]) -> Reported:
        curves = defaultdict(list)
        for step, reading in readings:
            for name, rate in reading.rates.items():
                curves[name].append((step - 1, rate))
            for name, loss in reading.losses.items():
                curves[name].append((step, loss))
        for step, reading in readings[:-1]:
            for name, value in reading.metrics.items():
                curves[name].append((step, value))
        step, reading = readings[-1]
        report = Report(
            step=step,
            metrics=reading.metrics,
            curves=dict(curves),
            seconds=max(0.0, reading.at.time - self._sent_at),
            time=time.time(),
            resumable=bool(reading.checkpoint and reading.checkpoint.resume),
        )
        self._sent, self._sent_at = step, reading.at.time
        self.sent.add(step)
        return Reported(
            report,
            reading.checkpoint,
            epoch=reading.epoch,
            rates=(*reading.peak_rates, *reading.rates.values()),
            samples=reading.samples,
        )
