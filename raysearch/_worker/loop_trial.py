"""One run of a function or a program, from its start or its checkpoint to its end or a pause."""

import math
import os
import shutil
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from .._base.errors import suggest
from .._base.files import remove
from .._study.trial_files import RESUME_FROM, Checkpoint
from .function import team
from .messages import (
    Cause,
    Completed,
    Decided,
    Device,
    End,
    Failed,
    Job,
    ModelSaved,
    OnStep,
    Paused,
    Progress,
    Segment,
    StartOver,
    Stopped,
    Waiting,
)
from .reading import Failure, Loop, Reading, Unreadable
from .reports import Reports
from .saves.held_models import CheckpointGlob, HeldModels
from .saves.saves import SaveWatcher
from .workdir.project import Project
from .workdir.working_folder import WorkingFolder

Run = Generator[Progress, None, End]


class LoopTrial:
    def __init__(self, job: Job, device: Device, segment: Segment, project: Project) -> None:
        assert job.own
        self.name, self._job, self._settings = segment.trial, job, job.own.settings
        self._decided = dict(segment.decided)
        self._reports = Reports(job, segment.start)
        self._ahead: deque[Reading] = deque()
        """Reports that the code has made, and that have not been counted as steps yet."""
        self._aside = Reading({})
        """What has come without the metric since the last report."""
        self._saves_first: bool | None = None
        """Whether a checkpoint that comes without the metric belongs to the next report."""
        self._last: Reading | None = None
        self._best, self._last_loss, self._repeats = segment.best_loss, math.nan, 0
        self._ended = False

        self._folder = WorkingFolder(project, segment.files)
        checkpoint = self._prepare(segment) if device.rank == 0 else None
        team.from_all(device, None)
        # Workers on the first one's machine share its folder, as they would without us.
        self._owns_folder = device.rank == 0 or not self._folder.path.exists()
        if device.rank and self._owns_folder:
            self._prepare(segment)

        glob = CheckpointGlob(self._settings.checkpoint) if self._settings.checkpoint else None
        self._watcher = SaveWatcher(
            self._folder, lambda name: bool(glob and glob.find(name)), not self._settings.command
        )
        self._models = HeldModels(job, segment, self._watcher, glob)
        self._loop: Loop
        if self._settings.command:
            from .program.program import Program

            self._loop = Program(job, device, segment, self._folder, checkpoint)
        else:
            from .function.function import Function

            self._loop = Function(job, device, segment, self._folder)
        if device.rank == 0:
            self._watcher.start(self._loop.is_sound)

    @property
    def step(self) -> int:
        return self._reports.step

    def run(self, stop: int, on_step: OnStep) -> Run:
        """Runs to the step `stop`. One that has been reached already stops the code for good."""
        if stop <= self.step:
            if self._models.has_unpaired_saves() and self._settings.command:
                self._read_if_it_ran_on()
            self._models.pair_early()
            yield from self.unsent()
            return Stopped()
        while self.step < stop:
            while not (self._ahead or self._ended):
                yield from self._read()
            if not self._ahead:
                return (yield from self._complete())
            if diverged := self._count_report():
                return diverged
            on_step(self.step)
            if self._reports.due or self.step in self._models.steps:
                yield from self.unsent()
        yield from self.unsent()
        if self.step >= self._job.steps:
            return (yield from self._let_it_end())
        return (yield from self._pause())

    def unsent(self) -> Iterator[Progress]:
        """Yields the reports that have been counted and not sent, and then their models."""
        for reported in self._reports.flush(also=self._models.steps):
            self._models.note_sent(reported.report.step)
            yield reported
        yield from self._models.hand_over(self.step)

    def close(self, may_resume: bool) -> list[str]:
        """Stops the code and keeps what it wrote. Returns notices for the user."""
        self._watcher.close()  # first, since a program that is killed leaves half a file
        self._loop.close()
        has_checkpoint = bool(self._settings.resume or (self._last and self._last.checkpoint))
        return self._folder.close(may_resume and has_checkpoint) if self._owns_folder else []

    def _prepare(self, segment: Segment) -> Path | None:
        """Lays out the working folder. Returns the file that a program is to resume from."""
        if segment.checkpoint is None:  # a program would resume from what an interrupted run left
            shutil.rmtree(self._folder.files, ignore_errors=True)
        self._folder.lay_out()
        if segment.checkpoint is None or segment.checkpoint.resume is None:
            return None
        if not self._settings.command:
            self._folder.put_back(None)
            return None
        places = self._folder.put_back(segment.checkpoint.weights)
        wanted = PurePath(os.fsdecode((segment.checkpoint.resume / RESUME_FROM).read_bytes()))
        name = next(name for name in places if name.is_relative_to(wanted))
        return [places[name], *places[name].parents][len(name.parts) - len(wanted.parts)]

    def _read(self) -> Iterator[Progress]:
        """Takes in what the code has done by now, or by its next report."""
        self._models.note_running()
        readings = self._loop.advance()
        self._ended = readings is None
        for key, value in self._loop.decided.items():
            if self._decided.get(key) != value:
                self._decided[key] = value
                yield Decided(key, value)
        for reading in readings or ():
            self._note(reading)
        if self._saves_first is False and not self._ahead:
            yield from self._late_checkpoint()
        self._models.pair()
        if not self._ahead and any(step <= self.step for step in self._models.steps):
            yield from self.unsent()

    def _late_checkpoint(self) -> Iterator[Progress]:
        """Gives the last report a checkpoint that came after it, unless it has its own."""
        if (late := self._aside.checkpoint) and not (self._last and self._last.checkpoint):
            self._aside.checkpoint = None
            yield from self.unsent()
            yield ModelSaved(self.step, Checkpoint(late.weights), "")

    def _read_if_it_ran_on(self) -> None:
        """A program that is stopped may have gone further, and its later saves must not count."""
        with suppress(Failure):
            for reading in self._loop.advance() or ():
                self._note(reading)

    def _note(self, reading: Reading) -> None:
        if reading.checkpoint:  # the function says itself which model is which
            self._watcher.holds_models = False
            _discard(self._aside.checkpoint)
        metrics = self._aside.metrics | reading.metrics
        if self._job.metric not in metrics:
            self._aside = Reading(metrics, reading.checkpoint or self._aside.checkpoint)
            return
        if self._saves_first is None:
            self._saves_first = self._aside.checkpoint is not None
        if self._saves_first and not reading.checkpoint:
            reading.checkpoint = self._aside.checkpoint
        else:
            _discard(self._aside.checkpoint)
        reading.metrics, self._aside = metrics, Reading({})
        step, loss = self.step + len(self._ahead) + 1, self._reports.loss(reading)
        is_summary = loss in (self._last_loss, self._best) and not reading.checkpoint
        if step > self._job.steps and is_summary:
            self._repeats += 1
            return
        self._best, self._last_loss = min(self._best, loss), loss
        self._folder.first_report_at = min(self._folder.first_report_at, reading.at)
        self._ahead.append(reading)
        self._models.note_report(step, loss, reading.at)

    def _count_report(self) -> Failed | None:
        """Counts the next report as a step. Returns a failure if its metric is not finite."""
        self._last, metric = self._ahead.popleft(), self._job.metric
        if not math.isfinite(value := self._last.metrics[metric]):
            return Failed(f"{metric} was {value} at step {self.step + 1}", Cause.DIVERGED)
        self._reports.add(self._last)
        return None

    def _pause(self) -> Run:
        """Code that can resume is paused at a rung, and a program once its checkpoint is whole."""
        if self._last and self._last.checkpoint and self._last.checkpoint.resume:
            return Paused()
        if not self._settings.resume:
            return Waiting()
        while not (self._ahead or self._ended or self._models.has_come_to_rest()):
            yield from self._read()
        if self._ended:
            return (yield from self._complete())
        self._watcher.look()
        self._models.pair_early()
        yield from self.unsent()
        return Paused() if self._models.resumable_step == self.step else Waiting()

    def _let_it_end(self) -> Run:
        """Gives the code a grace after its last step, in which to save its model and end.

        A report in that time counts only if a model was saved with it.
        """
        grace = max(2, math.ceil(self._job.steps / 10))
        while not self._ended and len(self._ahead) + self._repeats <= grace:
            yield from self._read()
        if len(self._ahead) + self._repeats <= grace:
            return (yield from self._complete())
        self._watcher.look()
        self._models.pair()
        diverged = yield from self._count_those_with_models(grace)
        warning = (
            f"It was cut short: it made over {grace} more reports than `steps` ({self._job.steps}),"
            " and was stopped before it could end. Set `steps` to the number that it makes."
        )
        return diverged or Completed((warning,), cut_short=True)

    def _count_those_with_models(self, grace: int) -> Generator[Progress, None, Failed | None]:
        ahead = enumerate(self._ahead, self.step + 1)
        saved = self._models.steps.union(step for step, reading in ahead if reading.checkpoint)
        last = max((step for step in saved if step <= self.step + grace), default=0)
        while self.step < last:
            if diverged := self._count_report():
                return diverged
            yield from self.unsent()
        yield from self.unsent()
        return None

    def _complete(self) -> Run:
        if self._loop.counts_updates:
            return StartOver()
        if not self.step:
            raise Unreadable(self._never_reported())
        self._models.pair_at_end()
        if diverged := (yield from self._count_those_with_models(len(self._ahead))):
            return diverged
        yield from self._late_checkpoint()
        return Completed(tuple(self._loop.warnings), metrics=self._aside.metrics)

    def _never_reported(self) -> str:
        metric, others = self._job.metric, [*self._aside.metrics][:12]
        advice = self._loop.how_to_report()
        if others and not self._settings.command:
            advice = f"Name as the metric one that it gives. {suggest(metric, others)}"
        return f"the code ended without ever giving '{metric}'. {advice}"


def _discard(checkpoint: Checkpoint | None) -> None:
    for part in checkpoint.parts if checkpoint else ():
        remove(part)
