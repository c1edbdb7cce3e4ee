"""A trial of a `command`."""

from collections.abc import Iterator
from pathlib import Path

from ..._study.trial_files import Checkpoint
from ..job import LoopJob
from ..loop.trial import LoopTrial
from ..messages import Device, OldValuesKept, Progress, Segment
from ..reading import Loop
from ..saves.resume_point import ResumePoint
from ..workdir.live_files import files_under
from ..workdir.project import Project
from .evaluated_program import EvaluatedProgram
from .old_values import kept_old_values
from .program import Program


class ProgramTrial(LoopTrial):
    """A trial of a program, which resumes from its own files, by the words of `resume`."""

    def __init__(self, job: LoopJob, device: Device, segment: Segment, project: Project) -> None:
        self._resume_file: Path | None = None
        """What `${checkpoint}` stands for."""
        self._unchecked = segment.changed
        """The new values that the program has yet to show in a model of its own."""
        super().__init__(job, device, segment, project)

    def _restore(self, checkpoint: Checkpoint) -> None:
        assert checkpoint.resume
        point = self._resumed_from = ResumePoint.read(checkpoint.resume)
        point.remove_later_saves(self._folder.files, checkpoint.weights)
        places = self._folder.put_back(checkpoint.weights)
        # The resume point may be a folder, so it lies some levels above any of its files.
        name = next(name for name in places if name.is_relative_to(point.path))
        levels = len(name.parts) - len(point.path.parts)
        self._resume_file = [places[name], *places[name].parents][levels]

    def _start_code(self, device: Device, segment: Segment) -> Loop:
        start = EvaluatedProgram if self._settings.evaluate else Program
        return start(self._job, device, segment, self._folder, self._seen, self._resume_file)

    def _check_model(self, model: Path) -> Iterator[Progress]:
        """Looks in a fork's first model, and in the trial's own files that it read as it began."""
        changed, self._unchecked = self._unchecked, {}
        if not changed:
            return
        read = self._folder.written().keys() & self._seen.read_before_training
        files = [*(model / name for name, _ in files_under(model)), *map(Path, read)]
        if names := kept_old_values(changed, files):
            yield OldValuesKept(tuple(names), self._start)
