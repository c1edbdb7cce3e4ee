"""What every export has: a folder that appears whole or not at all, and its facts."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from .._base.errors import InputError
from .._study.view import Study, Trial
from .saved import EXPORT_FORMAT, FACTS


@contextmanager
def staged(study: Study, trial: Trial, folder: Path) -> Iterator[Path]:
    """Yields the folder to fill."""
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} holds other things. Give --to a new or empty folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
        (draft := Path(scratch, "export")).mkdir()
        yield draft
        shown = study.to_dict()["trials"][trial.number]
        facts = {"format": EXPORT_FORMAT, "raysearch": version("raysearch"), "trial": trial.number}
        facts |= {key: shown[key] for key in ("seed", "score", "metrics", "warnings", "run_id")}
        facts["data"] = study._manifest.identity.get("params.data")
        (draft / FACTS).write_text(json.dumps(facts, indent=2))
        if folder.is_dir():  # keep the folder itself: it may be a mount, or the shell's own
            for path in sorted(draft.iterdir(), key=lambda path: path.name == FACTS):
                shutil.move(path, folder / path.name)
        else:
            draft.replace(folder)
