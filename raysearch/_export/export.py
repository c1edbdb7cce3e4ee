"""Writes an export: a folder that stands alone, and is an MLflow model as it lies."""

import platform
import shutil
from pathlib import Path

from .._space.document import to_yaml
from .._study.view import Study, Trial
from .._trainable.state_file import save_state
from .._trainable.trainable import Trainable
from .._trainable.user_code import find_trainable, in_file
from .saved import SPACE, WEIGHTS, saved_trial
from .staging import staged


def write_export(study: Study, trial: Trial, folder: Path) -> type[Trainable]:
    """Writes the export, and returns the model's class."""
    with staged(study, trial, folder) as (staging, facts):
        facts |= {"model": WEIGHTS, "certain": True}
        saved = saved_trial(study, trial, ())
        space = saved.space
        trainable = space.settings.trainable
        if place := in_file(trainable):
            shutil.copytree(
                place[0].parent, staging / "code", ignore=shutil.ignore_patterns("__pycache__")
            )
            trainable = f"code/{place[0].name}:{place[1]}"
        resolved = {
            "trainable": trainable,
            "metric": space.metric,
            "mode": space.mode,
            "steps": space.steps,
            "report_every": space.report_every,
            "search": {"seed": space.settings.search.seed},
            # The trainable's defaults are written out too, since a later version may change them.
            "params": space.example.model_dump(
                mode="json", by_alias=True, round_trip=True, fallback=str
            ),
        }
        pyfunc = {"loader_module": "raysearch", "python_version": platform.python_version()}
        save_state(saved.state, staging / WEIGHTS)
        (staging / SPACE).write_text(to_yaml(resolved), "utf-8")
        (staging / "MLmodel").write_text(to_yaml({"flavors": {"python_function": pyfunc}}))
    return find_trainable(space.settings.trainable)
