"""The training loop of a `Trainable` class in a warm worker."""

import math
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from ..._base.errors import suggest
from ..._base.nested import flatten, within
from ..._search.run import signed
from ..._study.trial import AVERAGED, Report
from ..._trainable.fast import gpu_memory, parallel, precision, step_options
from ..._trainable.fast.graphs import release_memory
from ..._trainable.fast.tuned_network import BFLOAT16
from ..._trainable.trainable import Trainable
from ..._trainable.user_code import find_trainable
from .. import generators
from ..curves import Curves, Diverged
from ..errors import failure_of
from ..job import ClassJob
from ..messages import (
    UNLOADABLE,
    Cause,
    Completed,
    Decided,
    Device,
    Failed,
    Interrupted,
    Notice,
    OnStep,
    Paused,
    Reported,
    Result,
    Segment,
)
from ..tee import copied_to
from . import snapshot
from .averaging import WeightAverage
from .gpu_usage import GpuUsageMeter
from .snapshot import Snapshot

_LOGS_PER_REPORT = 10


class _NoMetric(Exception):
    """`evaluate` did not give the metric."""


class ClassRunner:
    """The runner of a `Trainable` class, which keeps one instance for trial after trial.

    With `defer`, a report's files are left to its `written`, for another thread to make.
    """

    def __init__(
        self,
        job: ClassJob,
        device: Device,
        on_step: OnStep = lambda step: False,
        defer: bool = False,
    ) -> None:
        self._job, self._on_step, self._defer = job, on_step, defer
        self._device = torch.device(device.name)
        if device.threads:
            torch.set_num_threads(device.threads)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        compiles = self._device.type == "cuda" if job.compile is None else job.compile
        self._usual_options = self._options = step_options.StepOptions(job.fast, compiles)
        self._class: type[Trainable] | None = None
        """The class as it was first loaded, whatever is edited later."""
        self._trainable: Trainable | None = None
        self._set_up_for: tuple[dict[str, Any], bool] | None = None
        self._best_loss = math.inf

    def run(self, segment: Segment) -> Iterator[Result]:
        start, self._best_loss = segment.start, segment.best_loss
        self._options = self._usual_options
        if segment.plain:
            self._options = replace(self._options, fast=False, tunings=set())
        self._options.decided.update(segment.decided)
        told = set(segment.decided)
        while start < segment.stop:
            start, result = self._run_to_report(segment, start)
            for key in sorted(self._options.decided.keys() - told):
                told.add(key)
                yield Decided(key, self._options.decided[key])
            while self._options.notices:
                yield Notice(self._options.notices.pop(0))
            if result:
                yield result
            if isinstance(result, Failed | Interrupted):
                return
        yield Completed() if segment.stop == self._job.steps else Paused()

    def close(self) -> None:
        self._release_memory()

    def _run_to_report(self, segment: Segment, start: int) -> tuple[int, Result | None]:
        """Return the step of the next report, and what came of the steps up to it."""
        every = self._job.report_every
        with segment.files.open_output() as output:
            try:
                with copied_to(output), step_options.applied(self._options):
                    saved = self._begin(segment) if start == segment.start else None
                    after = saved["step"] - 1 if saved else start
                    stop = min(segment.stop, (after // every + 1) * every)
                    result = self._train(segment, start, stop, saved)
                if isinstance(result, Reported) and not self._defer:
                    result = result.written()
                return stop, result
            except _NoMetric as error:
                return start, Failed(str(error), Cause.SETUP)
            except Diverged as error:  # a sigmoid reaches 1 far sooner in bfloat16
                was_half = BFLOAT16 in self._options.tunings
                return start, Failed(str(error), Cause.DIVERGED, was_tuned=was_half)
            except (Exception, SystemExit) as error:
                traceback.print_exc(file=output)
                failure = failure_of(f"{type(error).__name__}: {error}")
        self._set_up_for = None  # whatever it broke must not reach the next trial
        if failure.cause == Cause.OUT_OF_MEMORY:
            self._release_memory()
        return start, replace(failure, was_tuned=bool(self._options.tunings))

    def _release_memory(self) -> None:
        if self._trainable is not None:
            self._trainable = None
            with suppress(RuntimeError):  # the CUDA context may be broken
                release_memory(self._device)

    def _begin(self, segment: Segment) -> dict[str, Any] | None:
        """Start or resume a trial. Return what its checkpoint holds of an interval cut short."""
        kind = self._class = self._class or find_trainable(self._job.trainable)
        params = kind.Params.model_validate(segment.params)
        values = flatten(params.model_dump(mode="json", fallback=repr))
        heavy = {name: value for name, value in values.items() if not within(name, kind.resettable)}
        if self._trainable is None or (heavy, segment.plain) != self._set_up_for:
            self._release_memory()
            self._trainable = snapshot.set_up(
                kind, params, self._device, self._job.steps, self._job.seed
            )
            self._set_up_for = heavy, segment.plain
        restart = partial(snapshot.restart, self._trainable, params, segment.seed)
        precision.begin_trial(self._trainable, restart)
        gpu_memory.forget()  # what the last trial and the check of the precision took
        if not segment.checkpoint:
            return None
        try:
            return snapshot.restore(
                self._trainable, segment.checkpoint, segment.start, segment.changed
            )
        except Exception as error:
            raise RuntimeError(f"{UNLOADABLE}: {type(error).__name__}: {error}") from error

    def _train(
        self, segment: Segment, start: int, stop: int, saved: dict[str, Any] | None
    ) -> Reported | Interrupted | None:
        trainable, began, curves = self._trainable, time.monotonic(), Curves()
        assert trainable is not None
        every = max(1, self._job.report_every // _LOGS_PER_REPORT)
        average = WeightAverage(start, stop)
        if saved:
            start, began = saved["step"], began - saved["seconds"]
            curves.load(saved["curves"])
            average.load(saved["average"], trainable.state_dict())
        meter = GpuUsageMeter(self._device, start)

        def watch(optimizer: Optimizer, *_: Any) -> None:
            curves.watch(optimizer)
            average.watch(optimizer)

        watching = replace(self._options, on_replay=watch)
        with register_optimizer_step_pre_hook(watch), step_options.applied(watching):
            for step in range(start, stop):
                curves.add(trainable.step(step))
                if step % every == 0 or step == self._job.steps - 1:
                    curves.log_rates(step)
                if (step + 1) % every == 0 or step + 1 == stop:
                    curves.log_losses(step + 1)
                    meter.mark(step + 1)
                if stop in self._job.averaged_at and not parallel.rank():
                    average.after(step + 1)
                if self._on_step(step + 1):
                    saved = {"step": step + 1, "seconds": time.monotonic() - began}
                    saved["curves"] = curves.state()
                    saved["average"] = average.state(trainable.state_dict())
                    checkpoint = snapshot.stage(segment.files)
                    Snapshot(trainable, saved).save(checkpoint)
                    return Interrupted(step + 1, checkpoint)

        # The first worker alone reports. The others then take over whatever it drew meanwhile.
        if parallel.rank():
            if (drawn := parallel.from_first(None)) is None:
                raise Diverged("the first worker's report failed")
            generators.set_state(drawn, str(self._device))
            return None
        drawn = None
        try:
            reported = self._report(segment, stop, curves, average, began)
            drawn = generators.get_state(str(self._device)) if parallel.count() > 1 else None
        finally:
            parallel.from_first(drawn)
        report = replace(reported.report, usage=meter.step_seconds())
        return replace(reported, report=report, usage=meter.usage())

    def _report(
        self, segment: Segment, stop: int, curves: Curves, average: WeightAverage, began: float
    ) -> Reported:
        trainable = self._trainable
        assert trainable is not None
        metrics = {str(name): float(value) for name, value in trainable.evaluate().items()}
        metric = self._job.metric
        if metric not in metrics and self._job.needs_metric:
            raise _NoMetric(f"evaluate() gave no '{metric}'. {suggest(metric, metrics)}")
        if not math.isfinite(metrics.get(metric, 0)):
            raise Diverged(f"{metric} was {metrics[metric]} at step {stop}")
        loss = signed(metrics.get(metric), self._job.mode)
        is_best, self._best_loss = loss <= self._best_loss, min(loss, self._best_loss)
        draws = self._job.retention.wants_pictures(is_best=is_best, is_latest=stop == segment.stop)
        pictures = snapshot.draw_pictures(trainable) if draws else {}
        # Through the class, since a user's instance may well have data under this name.
        warnings = list(map(str, type(trainable).warnings(trainable, metrics)))
        state = Snapshot(trainable)
        if average and math.isfinite(score := self._score_averaged(average, state)):
            curves.points[AVERAGED + metric].append((stop, score))
        report = Report(
            step=stop,
            metrics=metrics,
            curves=dict(curves.points),
            warnings=warnings,
            seconds=time.monotonic() - began,
            time=time.time(),
        )
        checkpoint = snapshot.stage(segment.files)

        def write() -> dict[str, bytes]:
            state.save(checkpoint)
            return {name: snapshot.to_png(image) for name, image in pictures.items()}

        return Reported(report, checkpoint, write=write)

    def _score_averaged(self, average: WeightAverage, state: Snapshot) -> float:
        """Score the averaged weights, and then undo whatever `evaluate` has changed or drawn."""
        assert self._trainable is not None
        with average.applied():
            score = float(self._trainable.evaluate().get(self._job.metric, math.nan))
        state.restore(self._trainable)
        return score
