"""Decides which of the code's readings are steps. A step is progress in training."""

import math
from collections.abc import Iterator

from ..._base.files import remove
from ..._search.run import signed
from ..clock import Clock
from ..job import LoopJob
from ..messages import Segment
from ..reading import Reading
from ..saves.resume_point import ResumePoint


class Steps:
    """Turns the readings of one run into its reports, in order."""

    def __init__(
        self, job: LoopJob, segment: Segment, clock: Clock, before: ResumePoint | None
    ) -> None:
        self._job, self._clock, self._before = job, clock, before
        self.count = self._start = segment.start
        """The number of the last step so far."""
        self.repeats = 0
        """How often it has given its last or its best value again, after its last step."""
        self.aside = Reading({})
        """What has come without the metric since the last report."""
        self.saves_first: bool | None = None
        """Whether a checkpoint that comes without the metric belongs to the next report."""
        self._untrained: Reading | None = None
        """A report before any update, which is a step only if the code never makes one."""
        self._best, self._last_loss = segment.best_loss, math.nan

    def take(self, reading: Reading) -> Iterator[tuple[int, Reading]]:
        """Yield the reports that this reading makes, each with its step."""
        if report := self._with_aside(reading):
            if self._clock.updates:
                _discard(self._untrained)
                self._untrained = None
            is_first = self.count == self._start and not self._untrained
            if report.at.update == 0 and self._clock.has_optimizer and is_first:
                self._untrained = report
                return
            yield from self.finish()
            yield from self._counted(report)

    def finish(self) -> Iterator[tuple[int, Reading]]:
        """Yield a report that was held back for an update that has not come."""
        held, self._untrained = self._untrained, None
        is_only_one = not self.count
        if held and (is_only_one or not (self._clock.updates or self._is_repeated(held))):
            yield from self._counted(held)

    def _with_aside(self, reading: Reading) -> Reading | None:
        """Join the calls that make one report. Return it once the metric has come."""
        if reading.checkpoint:
            _discard(self.aside)
        metrics, aside = self.aside.metrics | reading.metrics, self.aside
        if self._job.metric not in metrics:
            checkpoint, model = reading.checkpoint or aside.checkpoint, reading.model or aside.model
            self.aside = Reading(metrics, checkpoint, model=model)
            return None
        if self.saves_first is None:
            self.saves_first = bool(aside.checkpoint or aside.model)
        if self.saves_first and not (reading.checkpoint or reading.model):
            reading.checkpoint, reading.model = aside.checkpoint, aside.model
        else:
            _discard(aside)
        reading.metrics, self.aside = metrics, Reading({})
        return reading

    def _counted(self, report: Reading) -> Iterator[tuple[int, Reading]]:
        loss = signed(report.metrics[self._job.metric], self._job.mode)
        has_model = report.checkpoint or report.model
        if (
            self.count >= self._job.steps
            and loss in (self._last_loss, self._best)
            and not has_model
        ):
            self.repeats += 1
        elif not (report.epoch and self._is_repeated(report)):
            self._best, self._last_loss = min(self._best, loss), loss
            self.count += report.span
            yield self.count, report

    def _is_repeated(self, report: Reading) -> bool:
        """Whether a resumed program only scores again the model that it has loaded."""
        before = self._before
        if not before or self.count > self._start or report.at.update:
            return False
        is_later = report.epoch and before.epoch is not None and report.epoch.number > before.epoch
        return report.metrics[self._job.metric] == before.value and not is_later


def _discard(reading: Reading | None) -> None:
    for part in reading.checkpoint.parts if reading and reading.checkpoint else ():
        remove(part)
