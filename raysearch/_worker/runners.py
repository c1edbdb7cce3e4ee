"""Picks the runner for a job, and imports only that one: a program's runner needs no torch."""

from typing import TYPE_CHECKING

from .._space.code_kind import CodeKind
from .job import ClassJob, Job, LoopJob
from .messages import Device, OnStep, Runner
from .usage import MeasuredRunner

if TYPE_CHECKING:
    from .loop.trial import LoopTrial


def make_runner(
    job: Job, device: Device, on_step: OnStep = lambda step: False, defer: bool = False
) -> Runner:
    """With `defer`, a class's reports leave their files to `Reported.written`."""
    if isinstance(job, ClassJob):
        from .classes.class_runner import ClassRunner

        return MeasuredRunner(ClassRunner(job, device, on_step, defer), job)
    from .loop.runner import LoopRunner

    assert isinstance(job, LoopJob)
    return MeasuredRunner(LoopRunner(job, device, on_step, _trial_class(job.kind)), job)


def _trial_class(kind: CodeKind) -> "type[LoopTrial]":
    if kind is CodeKind.PROGRAM:
        from .program.trial import ProgramTrial

        return ProgramTrial
    if kind is CodeKind.OBJECTIVE:
        from .function.objective_trial import ObjectiveTrial

        return ObjectiveTrial
    from .function.trial import FunctionTrial

    return FunctionTrial
