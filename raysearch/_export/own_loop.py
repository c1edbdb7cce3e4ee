"""The export of a function's or a program's trial: its parameters, and all that it saved."""

import json
import shutil
from pathlib import Path

from .._base.folders import FOLDER, unpack_folder
from .._space.macros import expand
from .._study.folder import StudyFolder
from .._study.view import Study, Trial
from .._trainable.state_file import load_checkpoint
from .staging import staged


def write_own_export(study: Study, trial: Trial, folder: Path) -> None:
    with staged(study, trial, folder) as draft:
        _fill(study, trial, draft)


def _fill(study: Study, trial: Trial, folder: Path) -> None:
    if (saved := StudyFolder(study.path).files(study._records[trial.number]).saved).is_dir():
        shutil.copytree(saved, folder / saved.name)
    if trial.checkpoint:
        state = load_checkpoint(trial.checkpoint)
        if isinstance(state, dict) and FOLDER in state:
            unpack_folder(state[FOLDER], folder / "checkpoint")
        else:
            shutil.copyfile(trial.checkpoint, folder / "weights.safetensors")
    params = expand(trial.params, {"seed": trial.seed, "steps": study.steps})
    (folder / "params.json").write_text(json.dumps(params, indent=2))
