"""A running `command`: an unchanged program, whose metrics are read as it runs."""

from pathlib import Path
from typing import Any

from ..._space.yaml.macros import expand
from ..clock import Moment
from ..job import LoopJob
from ..messages import Device, Segment
from ..metrics import MetricReader
from ..observation import Observation
from ..output import OutputFile
from ..reading import Reading
from ..workdir.working_folder import WorkingFolder
from .command import Command, Reader
from .invocation import invocation

SOURCE = "metric_from"
"""The key under which a study stores where its first trial found the metric."""
REPORTS_ITSELF = "reports_itself"
"""The key under which a study stores that its program calls `raysearch.report`."""


class Program:
    """A running program. With a `checkpoint`, it is given the words of `resume`.

    With `losses`, that reads the program's numbers, and none of them is the metric.
    """

    def __init__(
        self,
        job: LoopJob,
        device: Device,
        segment: Segment,
        folder: WorkingFolder,
        seen: Observation,
        checkpoint: Path | None,
        losses: Reader | None = None,
    ) -> None:
        settings, self._step, self._was_cut = job.settings, segment.start, False
        trial = {"seed": segment.seed, "steps": job.steps, "trial_dir": str(folder.files)}
        self.params = expand(folder.relocate(segment.params), trial)
        self.call = invocation(
            settings,
            self.params,
            trial,
            home=folder.project.frozen_home,
            cwd=folder.path,
            checkpoint=checkpoint,
            step=segment.start,
            decided=segment.decided,
            relocate=folder.relocate_text,
        )
        self.is_void = bool(self.call.schedule and self.call.schedule.is_void)
        self.decided: dict[str, Any] = {}
        self.warnings: list[str] = []
        self._seen, self._has_inferred = seen, False
        self._needs_saves = bool(settings.resume or settings.evaluate)

        source, folders = segment.decided.get(SOURCE), [folder.path, folder.files]
        self._metrics = MetricReader(
            settings, job.metric, job.steps, folders, seen.clock, source, segment.start
        )
        infers = not segment.decided.get(REPORTS_ITSELF)
        for_hook = {"config": self.params, "replace_wandb": self._metrics.is_sweep}
        for_hook["schedule"] = self.call.schedule and self.call.schedule.for_hook
        for_hook["changed"] = job.changes_in(segment)
        seen.saves.begin()
        self.output = OutputFile(segment.files.output)
        try:
            self.command = Command(
                self.call.words,
                settings.command or (),
                metric=None if losses else job.metric,
                reader=losses or (self._metrics if infers else None),
                seen=seen,
                folder=folder,
                device=device,
                output=self.output,
                for_hook=for_hook,
            )
        except BaseException:
            self.output.close()
            raise

    def advance(self) -> list[Reading] | None:
        if self._was_cut:
            return None
        if self.command.has_ended:
            self._check_the_end()
            return None
        readings = self.command.advance()
        if not self.command.has_ended:
            self._seen.saves.look(self._needs_saves and not self._seen.clock.has_optimizer)
        reports = [reading for reading in readings if self._metrics.metric in reading.metrics]
        if self.command.reports_itself:
            self.decided[REPORTS_ITSELF] = True
            if self._has_inferred:  # its reports so far were read from another source
                self.is_void = self._was_cut = True
        elif readings and self._metrics.source and self.command.reader is self._metrics:
            self.decided[SOURCE] = self._metrics.source
            self._has_inferred |= bool(reports)
        self.count_steps(len(reports))
        for report in reports if self.is_void else ():
            self._seen.describe(report)
            self.count_updates(report.scheduled)
        return [] if self.is_void else readings

    def count_steps(self, count: int) -> None:
        self._step += count

    def count_updates(self, made: int | None) -> None:
        """Takes the count at a step of a run that only counts, and stops it if that is enough."""
        schedule = None if self._was_cut or self.command.has_ended else self.call.schedule
        if schedule and schedule.estimate(made):
            self.decided |= schedule.decided
            self._was_cut = True

    def held_back(self) -> list[Moment]:
        return self._metrics.held_back() if self.command.reader is self._metrics else []

    def how_to_report(self) -> str:
        return self._metrics.advice()

    def close(self) -> None:
        self.command.close()
        self.output.close()

    def _check_the_end(self) -> None:
        self.command.check_status("the program")
        if schedule := self.call.schedule:
            self.warnings = schedule.finish(self._seen.scheduled_updates, self._step)
            self.decided |= schedule.decided
            self.is_void = schedule.is_void
