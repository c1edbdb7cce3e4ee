"""The training loop of a warm worker. It knows nothing of Ray."""

import gc
import io
import math
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from .._base.errors import suggest
from .._base.nested import flatten, within
from .._search.halving import report_steps
from .._study.trial import AVERAGED, Report
from .._study.trial_files import Checkpoint
from .._trainable import parallel, step_options
from .._trainable.trainable import Trainable
from .._trainable.user_code import find_trainable
from . import snapshot
from .averaging import WeightAverage
from .curves import Curves, Diverged
from .gpu_usage import GpuUsageMeter
from .messages import UNLOADABLE, Job, Outcome, Segment
from .tee import copied_to

_LOGS_PER_REPORT = 10
# Torch, CUDA itself, and cuBLAS and cuDNN each have their own words for it.
_OUT_OF_MEMORY = ("OutOfMemoryError", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED")


class Runner:
    """`on_step` hears of each step made, and returns whether to save and stop there.

    With `defer`, an outcome's files are left to its `finished`, for another thread to make.
    """

    def __init__(
        self,
        job: Job,
        device: torch.device,
        on_step: Callable[[int], bool] = lambda step: False,
        defer: bool = False,
    ) -> None:
        self._job, self._device, self._on_step, self._defer = job, device, on_step, defer
        compiles = device.type == "cuda" if job.compile is None else job.compile
        self._options = step_options.StepOptions(job.fast, compiles)
        self._code: Any = None
        """The class or function as it was first loaded, whatever is edited later."""
        self._trainable: Trainable | None = None
        self._set_up_for: dict[str, Any] | None = None

    def run(self, segment: Segment) -> Iterator[Outcome]:
        """One outcome for each report, up to the segment's end, a failure or a stop."""
        start = segment.start
        while start < segment.stop:
            output = io.StringIO()
            try:
                with copied_to(output), step_options.applied(self._options):
                    saved = self._begin(segment) if start == segment.start else None
                    after = saved["step"] - 1 if saved else start
                    stop = report_steps(segment.stop, self._job.report_every, after)[0]
                    outcome = self._train(segment.trial, start, stop, saved)
            except Diverged as error:
                outcome = Outcome(trial=segment.trial, error=str(error), diverged=True)
            except (Exception, SystemExit) as error:
                traceback.print_exc(file=output)
                outcome = self._failure(segment.trial, f"{type(error).__name__}: {error}")
                self._set_up_for = None  # whatever it broke must not reach the next trial
            if outcome.out_of_memory:
                self._release_memory()
            outcome = replace(outcome, output=output.getvalue(), notices=(*self._options.notices,))
            self._options.notices.clear()
            yield outcome if self._defer else outcome.finished()
            if outcome.error or outcome.saved:
                return
            start = stop

    def _failure(self, trial: str, error: str) -> Outcome:
        """A CUDA error may stick to the context, and need not show in this one's words."""
        out_of_memory = any(words in error for words in _OUT_OF_MEMORY)
        spoils = "CUDA error" in error and not out_of_memory
        try:
            if self._device.type == "cuda" and torch.cuda.is_initialized():
                torch.cuda.synchronize(self._device)
        except RuntimeError:
            spoils = True
        return Outcome(trial=trial, error=error, out_of_memory=out_of_memory, spoils=spoils)

    def _release_memory(self) -> None:
        had_one, self._trainable = self._trainable is not None, None
        if had_one and self._device.type == "cuda":
            gc.collect()
            with suppress(RuntimeError):  # a spoilt context
                torch.cuda.empty_cache()

    def _begin(self, segment: Segment) -> dict[str, Any] | None:
        """Returns what its checkpoint holds of an interval that was cut short."""
        kind = self._code = self._code or find_trainable(self._job.trainable)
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
        try:
            return (
                snapshot.restore(self._trainable, segment.checkpoint)
                if segment.checkpoint
                else None
            )
        except Exception as error:
            raise RuntimeError(f"{UNLOADABLE}: {type(error).__name__}: {error}") from error

    def _train(self, trial: str, start: int, stop: int, saved: dict[str, Any] | None) -> Outcome:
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
                    checkpoint = snapshot.freeze(trainable, saved)()
                    return Outcome(trial=trial, checkpoint=checkpoint, saved=step + 1)

        # The first worker alone reports. The others then take over whatever it drew meanwhile.
        if parallel.rank():
            if (generators := parallel.from_first(None)) is None:
                raise Diverged("the first worker's report failed")
            snapshot.set_generators(generators, self._device)
            return Outcome(trial=trial)
        generators = None
        try:
            outcome = self._report(trial, stop, curves, average, began)
            generators = snapshot.get_generators(self._device) if parallel.count() > 1 else None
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
