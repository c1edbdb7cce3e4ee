"""Keeps what a study ran with: the resolved file, the trainable's source and package versions."""

import hashlib
import inspect
import platform
import re
import subprocess
import sys
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

from .._base.errors import InputError
from .._base.files import write_whole
from .._space.space import Space
from .._trainable.user_code import find_trainable
from .copies import write_twice
from .fingerprints.code import version_of
from .folder import StudyFolder
from .problem.user_files import code_root, find_user_code
from .program_parser import keep_parser

_GIT_TIMEOUT_S = 20


def keep_source(folder: StudyFolder, space: Space) -> str:
    """Copy the source to `setup/source/<version>`, and return that version."""
    files = _source_files(space)
    source = {name: file.read_bytes() for name, file in files.items()}
    version = version_of(source)
    for name, content in source.items():
        _keep_copy(folder.sources / version / name, content, files[name])
    return version


def checked_source(folder: StudyFolder, version: str) -> Path:
    """Return the folder of a version of the source, unless that is no longer what was stored."""
    copy = folder.sources / version
    files = [f for f in copy.rglob("*") if f.is_file() and "__pycache__" not in f.parts]
    # The code may have written files beside itself when it ran from here.
    for stored in (files, [file for file in files if file.suffix == ".py"]):
        if version_of({f.relative_to(copy).as_posix(): f.read_bytes() for f in stored}) == version:
            return copy
    raise InputError(
        f"The study's copy of your code, {copy}, is damaged or was edited. Put the code that the "
        "trial ran back there. If yours is unchanged, the study's `raysearch tune` command does so."
    )


def git_state(space: Space) -> dict[str, Any] | None:
    """Return the project's commit, and whether its tracked files and its source are as committed.

    Return None outside a repository, or without git.
    """
    root = code_root(space)

    def git(*words: str | Path) -> bytes:
        command = ["git", "--no-optional-locks", "--literal-pathspecs", *words]
        return subprocess.check_output(
            command, cwd=root or space.folder, stderr=subprocess.DEVNULL, timeout=_GIT_TIMEOUT_S
        )

    try:
        commit = git("rev-parse", "HEAD").decode().strip()
        changed = git("status", "--porcelain", "--untracked-files=no")
        if root and (files := _source_files(space)):
            changed += git("ls-files", "--others", "--", *files)
    except (OSError, subprocess.SubprocessError):
        return None
    return {"commit": commit, "clean": not changed}


def keep_setup(folder: StudyFolder, space: Space) -> None:
    """Write the resolved search space and the list of packages. An older list is kept beside it."""
    write_twice(folder.space, space.to_yaml())
    keep_parser(folder, space)
    packages = set(map(_requirement, distributions()))
    lines = [f"# Python {platform.python_version()}", *sorted(packages, key=str.lower), ""]
    listing = "\n".join(lines).encode()
    packages_file = folder.setup / "packages.txt"
    if packages_file.exists() and (old := packages_file.read_bytes()) != listing:
        write_whole(
            folder.setup / f"packages-before-{hashlib.sha256(old).hexdigest()[:8]}.txt", old
        )
    write_whole(packages_file, listing)


def _requirement(package: Distribution) -> str:
    """`package.name` parses a package's whole description, which takes a second for all of them."""
    text = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
    found = (re.search(rf"^{key}: *(\S+)", text, re.MULTILINE) for key in ("Name", "Version"))
    return "==".join(match[1] for match in found if match)


def _keep_copy(copy: Path, content: bytes, original: Path) -> None:
    """Write a copy that nobody may read who may not read the original."""
    allowed = original.stat().st_mode & 0o066 | 0o600  # the group and others keep their rights
    for parent in set(original.parents) - set(copy.parents):
        for may_enter, rights in ((0o010, 0o060), (0o001, 0o006)):  # for the group, then others
            if not parent.stat().st_mode & may_enter:
                allowed &= ~rights
    if not copy.exists() or copy.read_bytes() != content:
        write_whole(copy, content, allowed)
    # Somebody may read it who no longer should.
    elif (mode := copy.stat().st_mode & 0o666) & ~allowed & 0o044:
        copy.chmod(mode & allowed)


def _source_files(space: Space) -> dict[str, Path]:
    """Return the user's files with the modules that they import, or a registered package whole."""
    if root := code_root(space):
        files = list(find_user_code(space))
    else:
        top = sys.modules[find_trainable(space.settings.trainable).__module__.partition(".")[0]]
        main = Path(inspect.getfile(top))
        root = main.parent
        files = list(root.rglob("*.py")) if hasattr(top, "__path__") else [main]
    return {f.relative_to(root).as_posix(): f for f in files if f.is_relative_to(root)}
