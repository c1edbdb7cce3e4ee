"""Picks the runner for a job, and imports only that one: a program's runner needs no torch."""

from .messages import Device, Job, OnStep, Runner
from .usage import MeasuredRunner


def make_runner(
    job: Job, device: Device, on_step: OnStep = lambda step: False, defer: bool = False
) -> Runner:
    """With `defer`, a class's reports leave their files to `Reported.written`."""
    if job.own:
        from .loop.runner import LoopRunner

        return MeasuredRunner(LoopRunner(job, device, on_step), job)
    from .classes.class_runner import ClassRunner

    return MeasuredRunner(ClassRunner(job, device, on_step, defer), job)
