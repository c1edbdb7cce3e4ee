"""Writes an export: a folder that stands alone, and is an MLflow model as it lies."""

import json
import platform
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from .._errors import InputError
from .._kit.state_file import dump_state
from .._kit.trainable import Trainable
from .._kit.user_code import find_trainable, in_file
from .._space.document import to_yaml
from .._study.view import Study, Trial
from .saved import EXPORT_FORMAT, FACTS, SPACE, WEIGHTS, saved_trial


def write_export(study: Study, trial: Trial, folder: Path) -> type[Trainable]:
    """The folder appears whole or not at all. Returns the model's class."""
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} holds other things. Give --to a new or empty folder.")
    saved = saved_trial(study, trial, ())
    space = saved.space
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
        (draft := Path(scratch, "export")).mkdir()
        trainable = space.settings.trainable
        if place := in_file(trainable):
            shutil.copytree(
                place[0].parent, draft / "code", ignore=shutil.ignore_patterns("__pycache__")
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
        shown = study.to_dict()["trials"][trial.number]
        facts = {"format": EXPORT_FORMAT, "raysearch": version("raysearch"), "trial": trial.number}
        facts |= {key: shown[key] for key in ("seed", "score", "metrics", "warnings", "run_id")}
        facts["data"] = saved.data
        pyfunc = {"loader_module": "raysearch", "python_version": platform.python_version()}
        (draft / WEIGHTS).write_bytes(dump_state(saved.state))
        (draft / SPACE).write_text(to_yaml(resolved), "utf-8")
        (draft / FACTS).write_text(json.dumps(facts, indent=2))
        (draft / "MLmodel").write_text(to_yaml({"flavors": {"python_function": pyfunc}}))
        if folder.is_dir():  # keep the folder itself: it may be a mount, or the shell's own
            for path in sorted(draft.iterdir(), key=lambda path: path.name == FACTS):
                shutil.move(path, folder / path.name)
        else:
            draft.replace(folder)
    return find_trainable(space.settings.trainable)
