"""Runs the segments of code that has its own loop. It offers what the engine's `Runner` does.

Code that cannot resume is held at a rung, alive. The driver answers with the next segment at once:
to a later step, or to the same, which stops it.
"""

import math
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .._base.errors import suggest
from .._search.halving import signed
from .._space.macros import expand
from .._study.trial import Report
from .._study.trial_files import Checkpoint
from .._trainable.schedule import Schedule
from .._trainable.spec import has_schedule
from .._trainable.state_file import save_state
from .._trainable.user_code import find_function
from . import snapshot
from .curves import Diverged
from .errors import failure_of
from .function import Function
from .messages import (
    Cause,
    Completed,
    Device,
    End,
    Failed,
    Job,
    OnStep,
    Paused,
    Reported,
    Result,
    Segment,
    Stopped,
    Waiting,
)
from .program import Program
from .reading import Failure, Loop, Reading, Unreadable

# A program may log at every batch. Past this many, not each of its reports goes to the driver on
# its own: the others travel as points of a curve. One that can be resumed from always does.
_THINNING = 20


class LoopRunner:
    def __init__(self, job: Job, device: Device, on_step: OnStep) -> None:
        self._job, self._device, self._on_step = job, torch.device(device.name), on_step
        self._code: Any = None
        self._trial: _Trial | None = None

    def run(self, segment: Segment) -> Iterator[Result]:
        if self._trial and (self._trial.name, self._trial.step) != (segment.trial, segment.start):
            self.close()
        try:
            if self._job.trainable:
                self._code = self._code or find_function(self._job.trainable)
            self._trial = self._trial or _Trial(self._job, self._device, segment, self._code)
        except Exception as error:
            yield Failed(f"{type(error).__name__}: {error}")
            return
        for result in self._trial.run(segment.stop, self._on_step):
            if isinstance(result, End) and not isinstance(result, Waiting):
                self.close()
            if isinstance(result, Failed) and self._code:
                result = replace(result, needs_restart=failure_of(result.error).needs_restart)
            yield result

    def close(self) -> None:
        if self._trial:
            self._trial.close()
        self._trial = None


class _Trial:
    def __init__(self, job: Job, device: torch.device, segment: Segment, function: Any) -> None:
        assert job.own
        self.name, self.step = segment.trial, segment.start
        self._job, self._own = job, job.own
        self._sent, self._sent_at, self._best = segment.start, time.monotonic(), math.inf
        self._unsent: list[tuple[int, Reading]] = []
        self._aside: dict[str, float] = {}

        self._files, self._folder = segment.files, segment.files.saved
        if segment.start == 0:  # a program would resume from what an interrupted run left
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._loop = _start(job, device, segment, self._folder, function)
        self._reports = self._only_reports()

    def run(self, stop: int, on_step: OnStep) -> Iterator[Result]:
        end: End = Stopped()
        try:
            while self.step < stop:
                if (reading := next(self._reports, None)) is None:
                    if not self.step:
                        raise Unreadable(self._never_reported())
                    end = Completed()
                    break
                self._add(reading)
                on_step(self.step)
                gap = max(self._job.report_every, self.step // _THINNING)
                if (
                    reading.resumable
                    or self.step - self._sent >= gap
                    or self.step in self._own.rungs
                ):
                    yield from self._flush()
                if self.step == self._job.steps:
                    end = Completed(tuple(self._run_out()))
                elif self.step == stop:
                    end = Paused() if reading.resumable else Waiting()
        except Diverged as error:
            end = Failed(str(error), Cause.DIVERGED)
        except Failure as error:
            end = Failed(str(error), Cause.SETUP if isinstance(error, Unreadable) else Cause.CODE)
        yield from self._flush()
        yield end

    def close(self) -> None:
        self._loop.close()
        self._files.append_output(self._loop.take_output())
        if not any(self._folder.glob("*")):
            shutil.rmtree(self._folder, ignore_errors=True)

    def _only_reports(self) -> Iterator[Reading]:
        """Numbers that come without the metric join the next report."""
        for reading in self._loop.readings():
            self._aside |= reading.metrics
            if self._job.metric in reading.metrics:
                metrics, self._aside = self._aside, {}
                yield replace(reading, metrics=metrics)

    def _add(self, reading: Reading) -> None:
        metric = self._job.metric
        if not math.isfinite(value := reading.metrics[metric]):
            raise Diverged(f"{metric} was {value} at step {self.step + 1}")
        self.step += 1
        self._unsent.append((self.step, reading))
        best = self._best_unsent()
        for index, (_, earlier) in enumerate(self._unsent[:-1]):
            if index != best:
                earlier.checkpoint = None

    def _run_out(self) -> list[str]:
        """After its last report the code may still save its model, so it gets to end."""
        try:
            if next(self._reports, None):
                return [f"It made more reports than `steps` ({self.step}), and was stopped there."]
        except Failure as error:
            return [f"After its last report, {error}"]
        return []

    def _flush(self) -> list[Reported]:
        """The newest report, and before it the best, so that thinning never changes a score."""
        if not self._unsent:
            return []
        cut, unsent = self._best_unsent() + 1, self._unsent
        loss, self._unsent = self._loss(unsent[cut - 1][1]), []
        matters = loss < self._best and self._own.settings.search.score == "best"
        self._best = min(self._best, loss)
        parts = [unsent[:cut], unsent[cut:]] if matters else [unsent]
        return [self._reported(part) for part in parts if part]

    def _reported(self, readings: list[tuple[int, Reading]]) -> Reported:
        curves = defaultdict(list)
        for step, reading in readings:
            for name, rate in reading.rates.items():
                curves[name].append((step - 1, rate))
            for name, value in reading.metrics.items() if reading is not readings[-1][1] else ():
                curves[name].append((step, value))
        report = Report(
            step=step,
            metrics=reading.metrics,
            curves=dict(curves),
            seconds=max(0.0, reading.at - self._sent_at),
            time=time.time(),
            resumable=reading.resumable,
        )
        self._sent, self._sent_at = step, reading.at
        checkpoint = None
        if reading.checkpoint:
            checkpoint = Checkpoint(
                self._files.stage(), self._files.stage() if reading.resumable else None
            )
            reading.checkpoint.save(checkpoint.weights)
            if checkpoint.resume:
                save_state({"random": reading.generators}, checkpoint.resume)
        self._files.append_output(self._loop.take_output())
        return Reported(report, checkpoint)

    def _best_unsent(self) -> int:
        losses = [self._loss(reading) for _, reading in self._unsent]
        return losses.index(min(losses))

    def _loss(self, reading: Reading) -> float:
        return signed(reading.metrics[self._job.metric], self._job.mode)

    def _never_reported(self) -> str:
        metric, others = self._job.metric, [*self._aside][:12]
        if others:
            advice = f"Name as the metric one that it gives. {suggest(metric, others)}"
        else:
            advice = self._loop.how_to_report()
        return f"the code ended without ever giving '{metric}'. {advice}"


def _start(job: Job, device: torch.device, segment: Segment, folder: Path, function: Any) -> Loop:
    assert job.own
    trial = {"seed": segment.seed, "steps": job.steps, "trial_dir": str(folder)}
    params = expand(segment.params, trial)
    if job.own.settings.command:
        return Program(job.own.settings, job.metric, job.folder, device, params, trial)
    if has_schedule(params):
        params["schedule"] = Schedule.model_validate(params["schedule"])
    snapshot.seed_everything(segment.seed)
    return Function(function, job.metric, device, params, segment.checkpoint)
