"""Runs the segments of a function or a program, which has a training loop of its own.

Code that cannot resume is kept alive at a rung, until the driver promotes or stops it.
"""

import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..._base.reaper import reaped
from ..._space.code_kind import CodeKind
from ..._trainable import calls
from ..errors import failure_of
from ..job import LoopJob
from ..messages import (
    Cause,
    Device,
    End,
    Failed,
    Notice,
    OnStep,
    Paused,
    Result,
    Segment,
    Stopped,
    Waiting,
)
from ..reading import Failure, Unreadable
from ..saves.old_runs import ContinuesOldRun
from ..workdir.project import Project, take_copy
from .trial import LoopTrial


class LoopRunner:
    """The runner of a function or a program. `trial_class` is the class of its kind of trial."""

    def __init__(
        self, job: LoopJob, device: Device, on_step: OnStep, trial_class: type[LoopTrial]
    ) -> None:
        self._trial_class = trial_class
        self._job, self._device, self._on_step = job, device, on_step
        self._project = Project.read(Path(job.work)) if job.work else None
        self._own_copy = ExitStack()
        self._trial: LoopTrial | None = None

    def run(self, segment: Segment) -> Iterator[Result]:
        if self._trial and (self._trial.name, self._trial.step) != (segment.trial, segment.start):
            self._close_trial()
        end: End = Stopped()
        try:
            if self._trial is None and segment.stop > segment.start:
                self._project = self._project or self._copy_project()
                self._trial = self._trial_class(self._job, self._device, segment, self._project)
            if self._trial:
                end = yield from self._trial.run(segment, self._on_step)
        except Exception as error:
            end = self._failed(error)
        if self._trial:
            yield from self._trial.unsent(is_last=True)
        if not isinstance(end, Waiting):
            try:
                yield from map(Notice, self._close_trial(isinstance(end, Paused | Failed)))
            except OSError as error:
                end = self._failed(error)
        if self._project:
            end = yield from _with_refusals(self._project, end)
        yield end

    def close(self) -> None:
        self._close_trial(may_resume=True)
        if self._project:
            self._project.gate.close()
        self._own_copy.close()
        calls.clear_cache()

    def _close_trial(self, may_resume: bool = False) -> list[str]:
        trial, self._trial = self._trial, None
        return trial.close(may_resume) if trial else []

    def _copy_project(self) -> Project:
        """Takes a copy for this worker alone, where the run's own is on another machine."""
        path = Path(tempfile.mkdtemp(prefix="raysearch-work-")).resolve()
        self._own_copy.callback(shutil.rmtree, path, ignore_errors=True)
        self._own_copy.enter_context(reaped(path))
        settings = self._job.settings.model_copy(update={"trainable": self._job.trainable})
        return take_copy(settings, Path(self._job.folder), path)

    def _failed(self, error: Exception) -> Failed:
        if isinstance(error, ContinuesOldRun):
            return Failed(str(error), Cause.FATAL)
        if isinstance(error, Unreadable):
            return Failed(str(error), Cause.SETUP)
        words = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
        # A program's CUDA context has ended with it.
        needs_restart = self._job.kind is not CodeKind.PROGRAM and failure_of(words).needs_restart
        return Failed(words, needs_restart=needs_restart)


def _with_refusals(project: Project, end: End) -> Generator[Notice, None, End]:
    """A refusal that ended the code would end every trial. One that it survived is a warning."""
    if warning := project.gate.warning:
        project.gate.warning = ""
        yield Notice(warning)
    refusals = project.take_refusals()
    for path, message in refusals.items():
        if isinstance(end, Failed) and Path(path).name in end.error:
            return replace(end, error=message, cause=Cause.FATAL)
    if refusals:
        first, *others = refusals.values()
        yield Notice(f"{first} Other paths that were refused: {len(others)}." if others else first)
    return end
