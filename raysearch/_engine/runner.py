"""The training loop of a warm worker. It knows nothing of Ray."""

import gc
import io
import math
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from typing import Any, TextIO

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from .._errors import suggest
from .._kit import parallel, tuning
from .._kit.trainable import Trainable
from .._kit.user_code import find_trainable
from .._nested import flatten, within
from .._search.halving import report_steps
from .._study.trial import AVERAGED, Report
from .._study.trial_files import Checkpoint
from . import snapshot
from .averaging import WeightAverage
from .curves import Curves, Diverged
from .messages import Job, Outcome, Segment
from .meter import Meter

_LOGS_PER_REPORT = 10


class Runner:
    """With `defer`, an outcome's files are left to its `finished`, for another thread to make."""

    def __init__(
        self,
        job: Job,
        device: torch.device,
        on_step: Callable[[int], None] = lambda step: None,
        defer: bool = False,
    ) -> None:
        self._job, self._device, self._on_step, self._defer = job, device, on_step, defer
        compiles = device.type == "cuda" if job.compile is None else job.compile
        self._tuning = tuning.Tuning(job.fast, compiles)
        self._trainable: Trainable | None = None
        self._set_up_for: dict[str, Any] | None = None

    def run(self, segment: Segment) -> Iterator[Outcome]:
        """One outcome for each report, up to the segment's end or the trial's failure."""
        start = segment.start
        for stop in report_steps(segment.stop, self._job.report_every, after=start):
            output = io.StringIO()
            try:
                with (
                    redirect_stdout(_Tee(sys.stdout, output)),
                    redirect_stderr(_Tee(sys.stderr, output)),
                    tuning.applied(self._tuning),
                ):
                    if start == segment.start:
                        self._begin(segment)
                    outcome = self._train(segment.trial, start, stop)
            except Diverged as error:
                outcome = Outcome(trial=segment.trial, error=str(error), diverged=True)
            except (Exception, SystemExit) as error:
                traceback.print_exc(file=output)
                outcome = Outcome(
                    trial=segment.trial,
                    error=f"{type(error).__name__}: {error}",
                    out_of_memory=_is_out_of_memory(error),
                )
                self._set_up_for = None  # whatever it broke must not reach the next trial
            if outcome.out_of_memory:
                self._release_memory()
            outcome = replace(outcome, output=output.getvalue(), notices=(*self._tuning.notices,))
            self._tuning.notices.clear()
            yield outcome if self._defer else outcome.finished()
            if outcome.error:
                return
            start = stop

    def is_sound(self) -> bool:
        """False once a fault has spoilt the CUDA context, which only a new process mends."""
        try:
            if self._device.type == "cuda":
                torch.cuda.synchronize(self._device)
        except RuntimeError:
            return False
        return True

    def _release_memory(self) -> None:
        had_one, self._trainable = self._trainable is not None, None
        if had_one and self._device.type == "cuda":
            gc.collect()
            with suppress(RuntimeError):  # a spoilt context, which `is_sound` will find
                torch.cuda.empty_cache()

    def _begin(self, segment: Segment) -> None:
        kind = (
            find_trainable(self._job.trainable)
            if self._trainable is None
            else type(self._trainable)
        )
        params = kind.Params.model_validate(segment.params)
        values = flatten(params.model_dump(mode="json", fallback=repr))
        heavy = {name: value for name, value in values.items() if not within(name, kind.resettable)}
        if self._trainable is None or heavy != self._set_up_for:
            self._release_memory()
            self._trainable = kind()
            self._trainable.device, self._trainable.steps = self._device, self._job.steps
            snapshot.seed_everything(self._job.seed)
            self._trainable.setup(params)
            self._set_up_for = heavy
        snapshot.seed_everything(segment.seed)
        self._trainable.reset(params, segment.seed)
        if segment.checkpoint:
            snapshot.restore(self._trainable, segment.checkpoint)

    def _train(self, trial: str, start: int, stop: int) -> Outcome:
        trainable, began, curves = self._trainable, time.monotonic(), Curves()
        assert trainable is not None
        every = max(1, self._job.report_every // _LOGS_PER_REPORT)
        average, meter = WeightAverage(start, stop), Meter(self._device, start)

        def watch(optimizer: Optimizer, *_: Any) -> None:
            curves.watch(optimizer)
            average.watch(optimizer)

        watching = replace(self._tuning, on_replay=watch)
        with register_optimizer_step_pre_hook(watch), tuning.applied(watching):
            for step in range(start, stop):
                curves.add(trainable.step(step))
                if step % every == 0 or step == self._job.steps - 1:
                    curves.log_rates(step)
                if (step + 1) % every == 0 or step + 1 == stop:
                    curves.log_losses(step + 1)
                    meter.mark(step + 1)
                if stop in self._job.averaged_at and not parallel.rank():
                    average.after(step + 1)
                self._on_step(step + 1)

        # The first worker alone reports. The others then take over whatever it drew meanwhile.
        if parallel.rank():
            if (generators := parallel.from_first(None)) is None:
                raise Diverged("the first worker's report failed")
            snapshot.set_generators(generators, self._device)
            return Outcome(trial=trial)
        generators = None
        try:
            outcome = self._report(trial, stop, curves, average, began)
            generators = snapshot.get_generators(self._device)
        finally:
            parallel.from_first(generators)
        return replace(outcome, usage=meter.usage())

    def _report(
        self, trial: str, stop: int, curves: Curves, average: WeightAverage, began: float
    ) -> Outcome:
        trainable = self._trainable
        assert trainable is not None
        metrics = {str(name): float(value) for name, value in trainable.evaluate().items()}
        metric = self._job.metric
        if metric not in metrics and self._job.needs_metric:
            raise LookupError(f"evaluate() gave no '{metric}'. {suggest(metric, metrics)}")
        if not math.isfinite(metrics.get(metric, 0)):
            raise Diverged(f"{metric} was {metrics[metric]} at step {stop}")
        # Through the class, since a user's instance may well have data under these names.
        pictures = {k: snapshot.to_image(v) for k, v in type(trainable).pictures(trainable).items()}
        warnings = list(map(str, type(trainable).warnings(trainable, metrics)))
        checkpoint = snapshot.freeze(trainable)
        if average and math.isfinite(score := self._score_averaged(average, checkpoint())):
            curves.points[AVERAGED + metric].append((stop, score))
        report = Report(
            step=stop,
            metrics=metrics,
            curves=dict(curves.points),
            warnings=warnings,
            seconds=time.monotonic() - began,
            time=time.time(),
        )

        def encode() -> tuple[Checkpoint, dict[str, bytes]]:
            return checkpoint(), {name: snapshot.to_png(image) for name, image in pictures.items()}

        return Outcome(trial=trial, report=report, encode=encode)

    def _score_averaged(self, average: WeightAverage, checkpoint: Checkpoint) -> float:
        """It leaves no trace: whatever `evaluate` changes or draws, the checkpoint undoes."""
        assert self._trainable is not None
        with average.applied():
            score = float(self._trainable.evaluate().get(self._job.metric, math.nan))
        snapshot.restore(self._trainable, checkpoint)
        return score


def _is_out_of_memory(error: BaseException) -> bool:
    """cuBLAS, cuDNN and CUDA itself each have their own words for it."""
    words = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(w in str(error) for w in words)


class _Tee:
    """Copies what a trial prints, and leaves it in the worker's own log for the Ray dashboard."""

    def __init__(self, stream: TextIO, copy: TextIO) -> None:
        self._stream, self._copy = stream, copy

    def write(self, text: str) -> int:
        self._copy.write(text)
        return self._stream.write(text)

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
