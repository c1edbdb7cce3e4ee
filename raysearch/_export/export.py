"""Writes an export: a folder that stands alone, and is an MLflow model as it lies."""

import platform
import shutil
from pathlib import Path
from typing import Any

from .._space.recipe import Stage, written
from .._space.space import Space
from .._space.yaml.document import to_yaml
from .._study.problem.moves import beside_study
from .._study.results.study import StudyResults, Trial
from .._trainable.readers.state_file import save_state
from .._trainable.trainable import Trainable
from .._trainable.user_code import find_trainable, in_file
from .saved import SPACE, WEIGHTS, saved_trial
from .staging import staged


def write_export(study: StudyResults, trial: Trial, folder: Path) -> type[Trainable]:
    """Writes the export, and returns the model's class."""
    with staged(study, trial, folder) as (staging, facts):
        facts |= {"model": WEIGHTS, "certain": True}
        saved = saved_trial(study, trial, ())
        space, home = saved.space, (study.manifest, study.path)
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
            "params": _spelt_out(space, space.defaults),
        }
        if trial.recipe:  # a model is loaded with its last values, and trained again from its first
            stages = [
                Stage(stage["step"], _spelt_out(space, beside_study(stage["params"], *home)))
                for stage in trial.recipe
            ]
            resolved |= {"params": stages[0].params, "recipe": written(tuple(stages), space.steps)}
        pyfunc = {"loader_module": "raysearch", "python_version": platform.python_version()}
        save_state(saved.state, staging / WEIGHTS)
        (staging / SPACE).write_text(to_yaml(resolved), "utf-8")
        (staging / "MLmodel").write_text(to_yaml({"flavors": {"python_function": pyfunc}}))
    return find_trainable(space.settings.trainable)


def _spelt_out(space: Space, params: Any) -> dict[str, Any]:
    """Add the trainable's defaults, since a later version may change them."""
    values = space.spec.Params.model_validate(params)
    return values.model_dump(mode="json", by_alias=True, round_trip=True, fallback=str)
