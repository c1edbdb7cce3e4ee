"""A running `command`: an unchanged program, whose metrics are read as it runs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._hook.patches.hydra_main import RETURNED
from ..._space.yaml.macros import expand_params
from ..._trainable.spec import OwnLoop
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
        self.params = expand_params(folder.relocate(segment.params), trial)
        self.call = invocation(
            settings,
            self.params,
            trial,
            job.parsers.command,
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
        self._seen, self._has_inferred, self._is_scored_itself = seen, False, not losses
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
        elif self.command.returned and self._is_scored_itself:
            readings += self._returned(self.command.returned)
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

    def _returned(self, reading: Reading) -> list[Reading]:
        """What Hydra's `main` returns is the one report of a program that has made no other.

        A bare number also goes by the metric's name if that is the default, or if the program gives
        no number besides: a misspelt name must not rank trials by something else.
        """
        metric, numbers = self._metrics.metric, reading.metrics
        if self._metrics.source or self.command.reports_itself or self._step:
            return [replace(reading, metrics={n: v for n, v in numbers.items() if n != metric})]
        is_silent = not any(track.collector.names for track in self._metrics.tracks.values())
        if RETURNED in numbers and (metric == OwnLoop.metric or is_silent):
            return [replace(reading, metrics={metric: numbers[RETURNED]})]
        return [reading]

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
        names = ", ".join(self.command.returned.metrics) if self.command.returned else ""
        returned = f" What its `main` returns can be the metric too: {names}." if names else ""
        return self._metrics.advice() + returned

    def close(self) -> None:
        self.command.close()
        self.output.close()

    def _check_the_end(self) -> None:
        self.command.check_status("the program")
        if schedule := self.call.schedule:
            self.warnings = schedule.finish(self._seen.scheduled_updates, self._step)
            self.decided |= schedule.decided
            self.is_void = schedule.is_void
