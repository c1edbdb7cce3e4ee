"""A trial of a `command`: an unchanged program, whose metrics are read as it runs."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..._space.macros import expand
from ..clock import Moment
from ..events import Event
from ..messages import Device, Job, Segment
from ..metrics import MetricReader
from ..observation import Observation
from ..output import OutputFile
from ..reading import Failure, Reading, numbers_in
from ..workdir.working_folder import WorkingFolder
from .invocation import invocation
from .launch import how_it_failed, launch
from .printed_text import PrintedText
from .process import Piece

SOURCE = "metric_from"
"""The key under which a study stores where its first trial found the metric."""
REPORTS_ITSELF = "reports_itself"
"""The key under which a study stores that its program calls `raysearch.report`."""


class Program:
    """A running program. With a `checkpoint`, it is given the words of `resume`."""

    def __init__(
        self,
        job: Job,
        device: Device,
        segment: Segment,
        folder: WorkingFolder,
        seen: Observation,
        checkpoint: Path | None,
    ) -> None:
        assert job.own
        settings, self._step, self._was_cut = job.own.settings, segment.start, False
        trial = {"seed": segment.seed, "steps": job.steps, "trial_dir": str(folder.files)}
        params = expand(folder.relocate(segment.params), trial)
        self._call = invocation(
            settings,
            params,
            trial,
            home=folder.project.frozen_home,
            cwd=folder.path,
            checkpoint=checkpoint,
            step=segment.start,
            decided=segment.decided,
            relocate=folder.relocate_text,
        )
        self.is_void = bool(self._call.schedule and self._call.schedule.is_void)
        self.decided: dict[str, Any] = {}
        self.warnings: list[str] = []
        self._seen, self._text, self._metric = seen, PrintedText(), job.metric
        self._start, self._finished, self._needs_saves = segment.start, False, bool(settings.resume)
        self._reports_itself = bool(segment.decided.get(REPORTS_ITSELF))

        source, folders = segment.decided.get(SOURCE), [folder.path, folder.files]
        self._metrics = MetricReader(
            settings, job.metric, job.steps, folders, seen.clock, source, segment.start
        )
        seen.saves.begin()
        with ExitStack() as opened:
            self._output = opened.enter_context(OutputFile(segment.files.output))
            stream = seen.open_stream(
                config=params,
                files=str(folder.files),
                changed=job.own.changes_in(segment),
                replace_wandb=self._metrics.is_sweep,
                schedule=self._call.schedule and self._call.schedule.for_hook,
            )
            opened.callback(stream.close)
            words = folder.relocate(self._call.words)
            self._group = launch(
                words, settings.command or (), folder, device, self._output, stream
            )
            opened.callback(self._group.close)
            self._opened = opened.pop_all()

    def advance(self) -> list[Reading] | None:
        if self._finished:
            self._check_the_end()
            return None
        pieces = self._group.take()
        self._output.flush()
        readings = [reading for at, piece in pieces or () for reading in self._take(piece, at)]
        if pieces is None:
            self._finished = True
            readings += self._last_readings()
        elif self._infers:
            readings += self._metrics.poll()
        if pieces is not None:
            self._seen.saves.look(
                finds_saves=self._needs_saves and not self._seen.clock.has_optimizer
            )
        if readings and self._infers and self._metrics.source:
            self.decided[SOURCE] = self._metrics.source
        self._step += len(readings)
        if self.is_void and not self._finished:
            self._count_updates(readings)
        return [] if self.is_void else readings

    def held_back(self) -> list[Moment]:
        return self._metrics.held_back() if self._infers else []

    def how_to_report(self) -> str:
        return self._metrics.advice()

    def close(self) -> None:
        self._opened.close()

    @property
    def _infers(self) -> bool:
        """Whether the metric is to be found among what the program prints and logs."""
        return not self._reports_itself

    def _take(self, piece: Piece, at: float) -> list[Reading]:
        clock, readings = self._seen.clock, []
        if isinstance(piece, int):
            self._seen.take(piece, at)
            return []
        if isinstance(piece, str):
            clock.move_on(at)
            printed = self._text.from_output(piece, clock.now)
        else:
            if self._infers:
                clock.move_on(at)
                self._metrics.take(piece)
            self._seen.take(piece, at)
            printed = self._text.from_event(piece, clock.now)
            readings += self._own_report(piece) if piece["kind"] == "report" else []
        for text, moment in printed if self._infers else ():
            readings += self._metrics.feed(text, moment)
        return readings

    def _own_report(self, event: Event) -> list[Reading]:
        """Takes a call of `raysearch.report`. Once one has the metric, no other source counts."""
        reading = Reading(numbers_in(event["metrics"]), at=self._seen.clock.now)
        if self._metric in reading.metrics and not self._reports_itself:
            self._reports_itself = self.decided[REPORTS_ITSELF] = True
            if self._step > self._start:  # the reports so far were read from another source
                self.is_void = self._finished = self._was_cut = True
        if not self._reports_itself:
            return []
        if event["checkpoint"]:
            reading.model = self._seen.saves.named(Path(event["checkpoint"]))
        return [reading]

    def _last_readings(self) -> list[Reading]:
        """What a crash left half printed says nothing of where the metric is to be found."""
        if not self._infers:
            return []
        succeeded = not self._group.status
        try:
            rest = self._text.rest(self._seen.clock.now)
            readings = [reading for piece in rest for reading in self._metrics.feed(*piece)]
            return readings + self._metrics.finish(succeeded)
        except Failure:
            if succeeded:
                raise
            return []

    def _count_updates(self, readings: list[Reading]) -> None:
        """Stops a run that only counts updates, as soon as it has shown enough."""
        for reading in (reading for reading in readings if self._metric in reading.metrics):
            self._seen.describe(reading)
            if (schedule := self._call.schedule) and schedule.estimate(reading.scheduled):
                self.decided |= schedule.decided
                self._finished = self._was_cut = True

    def _check_the_end(self) -> None:
        if status := self._group.status:
            raise Failure(f"the program {how_it_failed(status, self._output)}")
        if (schedule := self._call.schedule) and not self._was_cut:
            self.warnings = schedule.finish(self._seen.scheduled_updates, self._step)
            self.decided |= schedule.decided
            self.is_void = schedule.is_void
