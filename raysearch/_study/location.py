"""Finds the folder of a study: that of the same identity, and of the same project."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from .._base.errors import InputError
from .._space.python_objects import will_last
from .._space.space import Space
from .._trainable.user_code import in_file
from .fingerprints.code import of_script
from .fingerprints.hashes import short_hash
from .folder import Manifest, StudyFolder, is_study
from .problem.identity import CONTENT, identify
from .problem.user_files import code_root, find_user_code


def find_study(
    space: Space, command: str, out: str | os.PathLike[str] | None
) -> tuple[Path, dict[str, Any]]:
    """Return the folder that `space` belongs in, and the study's identity.

    If that study exists, the identity is the one that it has stored.
    """
    identity = identify(space, command)
    if out:
        if re.match(r"\w[\w+.-]+://", text := os.fspath(out)) or text.startswith(("s3:/", "gs:/")):
            raise InputError(
                f"A study needs a folder on a disk, and {text} is an address. Give --out a local "
                "or mounted folder, and copy the study from there when it has ended."
            )
        folder = StudyFolder(Path(out))
        stored = folder.manifest() if is_study(folder.path) else None
        if stored is None or not _is_same(stored.identity, identity):
            return folder.path, identity
        home = _other_home(space, folder, stored)
        if home and home.exists() and not _has_same_code(space, folder):
            raise InputError(
                f"{folder.path} holds a study of another project, {home}. Give --out another "
                "folder."
            )
        return folder.path, stored.identity
    stem = f"{space.name}-train" if command == "train" else space.name
    first = Path("studies", f"{stem}-{short_hash(identity)}")
    moved = None
    for folder, stored in _studies_like(first, stem):
        if stored.command == command and _is_same(stored.identity, identity):
            if (home := _other_home(space, folder, stored)) is None:
                return folder.path, stored.identity
            if not home.exists() and _has_same_code(space, folder):
                moved = moved or (folder.path, stored.identity)
    names = (first if number == 1 else Path(f"{first}-{number}") for number in count(1))
    return moved or (next(name for name in names if not is_study(name)), identity)


def _is_same(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """A program with other arguments is the same study, on another problem."""

    def essential(identity: Mapping[str, Any]) -> dict[str, Any]:
        found = {key: value for key, value in identity.items() if key != CONTENT or key in stored}
        if isinstance(words := found["trainable"], list):
            ends = [
                index
                for index, word in enumerate(words)
                if word.endswith((".py", ".sh")) or words[index - 1] == "-m"
            ]
            found["trainable"] = words[ends[0]] if ends else words
        return found

    return essential(stored) == essential(wanted)


def _studies_like(first: Path, stem: str) -> Iterator[tuple[StudyFolder, Manifest]]:
    """Yield the studies that are named after this search space, `first` first."""
    pattern = f"{glob.escape(stem)}-{'[0-9a-f]' * 8}*"
    paths = [p for p in first.parent.glob(pattern) if re.search(r"-[0-9a-f]{8}(-\d+)?$", p.name)]
    if is_study(first):
        yield StudyFolder(first), StudyFolder(first).manifest()
    for folder in (StudyFolder(path) for path in sorted(paths) if path != first):
        with suppress(InputError):
            yield folder, folder.manifest()


def _other_home(space: Space, folder: StudyFolder, stored: Manifest) -> Path | None:
    """Return where the study's project lay, unless that is this one or has moved with the study."""
    if code_root(space) is None:
        return None
    old, new = Path(stored.folder), space.folder
    if (place := in_file(space.settings.trainable)) and will_last(place[0]):
        with suppress(InputError):
            if before := in_file(folder.read_space().data.get("trainable")):
                old, new = before[0].parent, place[0].parent
    old, new = old.resolve(), new.resolve()
    along = os.path.relpath(old, stored.path) == os.path.relpath(new, folder.path)
    return None if old == new or along else old


def _has_same_code(space: Space, folder: StudyFolder) -> bool:
    """Whether one of the study's copies of its source is this project's code."""
    root = code_root(space)
    assert root

    files = [f.relative_to(root) for f in find_user_code(space) if f.is_relative_to(root)]
    for copy in folder.sources.glob("*"):
        both = [name for name in files if (copy / name).is_file()]
        if both and all(of_script(copy / name) == of_script(root / name) for name in both):
            return True
    return not files
