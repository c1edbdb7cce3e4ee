"""Makes an export's folder appear whole or not at all, and writes its export.json."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .. import __version__
from .._base.errors import InputError
from .._study.results.study import StudyResults, Trial
from .saved import EXPORT_FORMAT, FACTS

_OF_THE_TRIAL = ("seed", "score", "metrics", "warnings", "cut_short", "run_id")


@contextmanager
def staged(
    study: StudyResults, trial: Trial, folder: Path
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields the folder to fill, and the contents of export.json, which the block may add to."""
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} holds other things. Give --to a new or empty folder.")
    shown = study.to_dict()["trials"][trial.number]
    facts = {"format": EXPORT_FORMAT, "raysearch": __version__, "trial": trial.number}
    facts |= {"step": study.scored_step(trial), **{key: shown[key] for key in _OF_THE_TRIAL}}
    if trial.recipe:
        facts["recipe"] = shown["recipe"][: len(trial.recipe)]
    facts["data"] = study.manifest.identity.get("params.data")

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
        (staging := Path(scratch, "export")).mkdir()
        yield staging, facts
        (staging / FACTS).write_text(json.dumps(facts, indent=2))
        if folder.is_dir():  # keep the folder itself: it may be a mount, or the shell's own
            for path in sorted(staging.iterdir(), key=lambda path: path.name == FACTS):
                shutil.move(path, folder / path.name)
        else:
            staging.replace(folder)
