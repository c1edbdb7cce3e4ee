"""Starts a training run from the model of another study's trial."""

import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from .._base.errors import InputError
from .._base.files import written_whole
from .._search.state import TrialState
from .._space.space import Space
from .folder import StudyFolder
from .trial import TrialRecord
from .trial_files import RESUME_FROM, Checkpoint, TrialFiles


def origin_of(trial: TrialRecord, files: TrialFiles) -> Checkpoint | None:
    """Return the checkpoint that a trial starts from in place of new weights, if it has one."""
    if (
        trial.origin
        and not trial.origin.items() <= files.checksums([files.path / "origin"]).items()
    ):
        raise InputError(
            f"The model that this run started from, in {files.path / 'origin'}, is damaged. Give "
            "--out a new folder to start again."
        )
    weights = next(files.path.glob("origin/weights*"), None)
    resume = files.path / "origin" / "resume"
    return Checkpoint(weights, resume if resume.exists() else None) if weights else None


@dataclass(frozen=True)
class Origin:
    """The model of another study's report, from which a training starts."""

    step: int
    weights: Path
    main_file: Path
    """A program's model is a folder, and this is the file in it that the program resumes from."""


def first_trial(
    origin: Origin, number: int, space: Space, folder: StudyFolder, problem: str
) -> TrialRecord:
    """Return the defaults' trial as if it had been paused at that model, and give it a copy."""
    trial = TrialRecord(
        number=number,
        params=space.defaults or {},
        seed=space.settings.search.seed,
        target=space.steps,
        state=TrialState.PAUSED,
        problem=problem,
        forked_at=origin.step,
        started=time.time(),
    )
    _copy(origin.weights, origin.main_file, files := folder.files(trial))
    return replace(trial, origin=files.checksums([files.path / "origin"]))


def _copy(weights: Path, main_file: Path, target: TrialFiles) -> None:
    with written_whole(target.path / "origin") as staged:
        staged.mkdir()
        if weights.is_file():
            shutil.copyfile(weights, staged / f"weights{weights.suffix}")
            return
        if main_file == weights and len(held := [*weights.iterdir()]) == 1:
            main_file = held[0]  # a function reported that one file
        shutil.copytree(weights, staged / "weights")
        (staged / "resume").mkdir()
        (staged / "resume" / RESUME_FROM).write_bytes(bytes(main_file.relative_to(weights)))
