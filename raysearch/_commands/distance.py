"""`raysearch distance`: prints the distance between two sets of pictures, in a metric's form."""

import glob
import json
from importlib.metadata import entry_points
from pathlib import Path

from .._base.environment import quiet_libraries
from .._base.errors import InputError
from .._base.files import data_files, user_path
from .._trainable.readers.images import SUFFIXES


def run_distance(real: str, generated: str, as_json: bool) -> None:
    sides = _pictures("REAL", real), _pictures("GENERATED", generated)
    if both := {file.resolve() for file in sides[0]} & {file.resolve() for file in sides[1]}:
        raise InputError(
            f"REAL and GENERATED both hold {min(both)}, which would make them seem alike. Name "
            "each side by a glob of its own, as in 'results/*_fake.png'."
        )
    if not (registered := entry_points(group="raysearch.distances", name="kid")):
        raise InputError("The installed raysearch is older than its code. Install it again.")
    with quiet_libraries():
        found = registered["kid"].load()(*sides)
    print(json.dumps(found) if as_json else f"kid: {found['kid']:.6f}")


def _pictures(side: str, given: str) -> list[Path]:
    """List the pictures that a folder holds or a glob matches. A name that exists is no glob."""
    path = user_path(given)
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files = (
        file for match in matches for file in (data_files(match) if match.is_dir() else [match])
    )
    if pictures := sorted({file for file in files if file.suffix.lower() in SUFFIXES}):
        return pictures
    cause = "holds no pictures" if matches else f"matches nothing, seen from {Path.cwd()}"
    raise InputError(f"{side}: {given} {cause}. Name a folder of pictures, or a glob in quotes.")
