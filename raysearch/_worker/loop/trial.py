"""One run of a function or a program, from its start or its checkpoint to its end or a pause."""

import math
import shutil
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from ..._space.settings import ENDLESS
from ..._study.trial_files import Checkpoint
from ..inputs import Inputs
from ..job import LoopJob
from ..messages import (
    Cause,
    Completed,
    Decided,
    Device,
    End,
    Failed,
    ModelSaved,
    Notice,
    OnStep,
    Paused,
    Progress,
    Resumed,
    Segment,
    StartOver,
    Stopped,
    Waiting,
)
from ..observation import Observation
from ..reading import Loop, Reading, Unreadable
from ..saves.held_models import HeldModels
from ..saves.old_runs import OldRuns
from ..saves.resume_point import ResumePoint
from ..workdir.project import Project
from ..workdir.working_folder import WorkingFolder
from . import collectives
from .pictures import Pictures
from .reports import Reports
from .steps import Steps

Run = Generator[Progress, None, End]


def grace_after(steps: int) -> int:
    """Returns how many reports beyond `steps` the code may make before it is stopped."""
    return max(2, math.ceil(steps / 10))


class LoopTrial(ABC):
    """A trial of code that has a training loop of its own, which it runs from one stop to the next.

    `FunctionTrial` and `ProgramTrial` say how their kind of code is started and resumed.
    """

    def __init__(self, job: LoopJob, device: Device, segment: Segment, project: Project) -> None:
        self.name, self._job, self._settings = segment.trial, job, job.settings
        self._decided, self._start = dict(segment.decided), segment.start
        self._reports = Reports(job, segment.start)
        self._ahead: deque[Reading] = deque()
        """Reports that the code has made, and that the trial has not reached yet."""
        self._last: Reading | None = None
        self._resumed_from: ResumePoint | None = None
        self._ended = False

        self._folder = WorkingFolder(project, segment.files)
        if device.rank == 0:
            self._prepare(segment)
        collectives.from_all(device, None)
        # Workers on the first one's machine share its folder, as they would without us.
        self._owns_folder = device.rank == 0 or not self._folder.path.exists()
        if device.rank and self._owns_folder:
            self._prepare(segment)

        inputs = Inputs(self._folder, self._settings, segment.params)
        seen = self._seen = Observation(self._folder, self._settings, inputs)
        self._steps = Steps(job, segment, seen.clock, self._resumed_from)
        self._models = HeldModels(job, segment, seen, self._resumed_from)
        seen.saves.is_wanted = device.rank == 0
        is_new = segment.checkpoint is None
        self._old_runs = OldRuns(self._settings, self._folder, seen) if is_new else None
        draws = self._settings.pictures and not device.rank
        self._pictures = Pictures(job, self._folder, seen.clock, not is_new) if draws else None
        self._loop = self._start_code(device, segment)

    @abstractmethod
    def _restore(self, checkpoint: Checkpoint) -> None:
        """Puts back in the working folder what the code needs to resume from a checkpoint."""

    @abstractmethod
    def _start_code(self, device: Device, segment: Segment) -> Loop:
        """Starts the user's code, in the working folder and under the hook."""

    def _check_model(self, model: Path) -> Iterable[Progress]:
        """Looks at a model that the code has saved, before the driver hears of it."""
        return ()

    def _how_to_report(self) -> str:
        return self._loop.how_to_report()

    @property
    def step(self) -> int:
        return self._reports.step

    def run(self, segment: Segment, on_step: OnStep) -> Run:
        """Runs to the segment's stop. One that has been reached already stops the code for good."""
        stop, patience_s = segment.stop, segment.patience_s
        if stop <= self.step:
            return Stopped()
        while self.step < stop:
            deadline = time.monotonic() + (patience_s or math.inf)
            while not (self._ahead or self._ended):
                if time.monotonic() > deadline:
                    return Waiting()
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
        return Waiting() if patience_s else (yield from self._pause())

    def unsent(self, is_last: bool = False) -> Iterator[Progress]:
        """Yields the reports that have been counted and not sent, and then their models."""
        yield from self._seen.inputs.unsent(is_last)
        yield from self._reports.flush(also=self._models.steps)
        for result in self._models.hand_over(self._reports.sent):
            if isinstance(result, ModelSaved):
                yield from self._check_model(result.checkpoint.weights)
            yield result
        yield from self._pictures.unsent(self.step) if self._pictures else ()
        while self._seen.faults:
            fault = self._seen.faults.pop()
            yield Notice(f"A part of raysearch's hook failed, and the training went on:\n{fault}")

    def close(self, may_resume: bool) -> list[str]:
        """Stops the code and keeps what it wrote. Returns notices for the user."""
        self._loop.close()
        has_checkpoint = bool(self._settings.resume or (self._last and self._last.checkpoint))
        if not self._owns_folder:
            return []
        return self._folder.close(may_resume and has_checkpoint, self._models.names)

    def _prepare(self, segment: Segment) -> None:
        """Lays out the working folder."""
        if segment.checkpoint is None:  # a program would resume from what an interrupted run left
            shutil.rmtree(self._folder.files, ignore_errors=True)
        self._folder.lay_out()
        if segment.checkpoint and segment.checkpoint.resume:
            self._restore(segment.checkpoint)

    def _read(self) -> Iterator[Progress]:
        """Takes in what the code has done by now, or by its next report."""
        readings = self._loop.advance()
        self._ended = readings is None
        for key, value in self._loop.decided.items():
            if self._decided.get(key) != value:
                self._decided[key] = value
                yield Decided(key, value)
        for reading in readings or ():
            if (reading.checkpoint or reading.model) and not self._settings.evaluate:
                self._seen.saves.is_wanted = False  # the code says itself which model is which
            yield from self._note(self._steps.take(reading))
        if self._ended:
            yield from self._note(self._steps.finish())
        if self._pictures:
            self._pictures.look_again(self._loop.held_back, self._ended)
        if self._steps.saves_first is False and not self._ahead:
            yield from self._late_checkpoint()
        self._models.pair(self._loop.held_back, self._ended)
        if self._old_runs:
            is_short = self._ended and self._steps.count < self._job.steps < ENDLESS
            self._old_runs.check(ended_short=is_short)
        if not self._ahead and self._models.has_news:
            yield from self.unsent()

    def _note(self, reports: Iterable[tuple[int, Reading]]) -> Iterator[Progress]:
        for step, report in reports:
            self._seen.describe(report)
            if step == self._start + report.span:
                yield from self._note_first(report)
            self._ahead.append(report)
            if self._pictures:
                self._pictures.note_report(step, report)
            # A resume may make the code repeat an epoch, so a resumed trial gets no further steps.
            if step <= self._job.steps or not self._start:
                self._models.note_report(step, self._reports.loss(report), report)

    def _note_first(self, report: Reading) -> Iterator[Progress]:
        if not self._seen.clock.updates:
            self._folder.note_training_began()
        if before := self._resumed_from:
            now, then, epoch = self._seen.first_samples, before.samples, report.epoch
            repeats = None
            if epoch and before.epoch is not None and before.is_end_of_epoch:
                repeats = epoch.number <= before.epoch
            yield Resumed(now[0] in then if now and then else None, repeats)

    def _late_checkpoint(self) -> Iterator[Progress]:
        """Gives the last report a checkpoint that came after it, unless it has its own."""
        aside, last = self._steps.aside, self._last
        if last and (last.checkpoint or last.model):
            return
        if late := aside.checkpoint:
            aside.checkpoint = None
            yield from self.unsent()
            yield ModelSaved(self.step, Checkpoint(late.weights), "")
        elif aside.model and last:
            self._models.name(self.step, aside.model)
            aside.model = None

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
        while not (self._ended or self._models.is_decided(self.step)):
            yield from self._read()
        if self._ended and not self._ahead:
            return (yield from self._complete())
        yield from self.unsent()
        return Paused() if self._models.resumable_step == self.step else Waiting()

    def _let_it_end(self) -> Run:
        """Gives the code a grace after its last step, in which to save its model and end.

        A report in that time counts only if a model was saved with it.
        """
        grace = grace_after(self._job.steps)
        while not self._ended and len(self._ahead) + self._steps.repeats <= grace:
            yield from self._read()
        if len(self._ahead) + self._steps.repeats <= grace:
            return (yield from self._complete())
        diverged = yield from self._count_those_with_models(grace)
        warning = (
            f"It was cut short: it made over {grace} more reports than `steps` ({self._job.steps}),"
            " and was stopped before it could end. Set `steps` to the number that it makes."
        )
        return diverged or Completed((warning,), cut_short=True)

    def _count_those_with_models(self, grace: int) -> Generator[Progress, None, Failed | None]:
        ahead = enumerate(self._ahead, self.step + 1)
        saved = self._models.steps.union(step for step, reading in ahead if reading.checkpoint)
        furthest = self._job.steps if self._start else self.step + grace
        last = max((step for step in saved if step <= furthest), default=0)
        while self.step < last:
            if diverged := self._count_report():
                return diverged
            yield from self.unsent()
        yield from self.unsent()
        return None

    def _complete(self) -> Run:
        if self._loop.is_void:
            return StartOver()
        if not self.step:
            problem = f"the code ended without ever giving '{self._job.metric}'."
            raise Unreadable(f"{problem} {self._how_to_report()}")
        if diverged := (yield from self._count_those_with_models(len(self._ahead))):
            return diverged
        yield from self._late_checkpoint()
        yield from self._pictures.notices() if self._pictures else ()
        warnings = (*self._loop.warnings, *self._models.warnings)
        return Completed(warnings, metrics=self._steps.aside.metrics)
