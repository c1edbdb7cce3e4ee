"""The files behind the name of an input, and their fingerprints.

A name is a path as the problem stores it, or a glob: `scans/*.png`, `train/*/*.jpg`, or `train/*/`
for the folders in `train`.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..._base.files import is_stray, is_walked, user_path, walk_files
from ..._hook.paths import PathSet, split_glob, suffix_of
from ..fingerprints.data import NEVER_DATA, files_in, is_search_space

Files = dict[str, Path]
"""By their paths from the input's folder. A single file's is empty."""


def name_of(path: Path, home: Path) -> str:
    """Name a file so that the name holds when the project, or the whole home, has moved."""
    if path.is_relative_to(home.parent) and home.parent != Path(home.anchor):
        return os.path.relpath(path, home)
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def path_of(name: str, home: Path) -> Path:
    return Path(os.path.normpath(home / user_path(name)))


def folder_or_file(name: str) -> str:
    """Return what a name is called in a message. A glob in the project's own folder stays whole."""
    folder, _ = split_glob(name)
    return name if folder == "." else folder


def name_within(name: str, key: str) -> str:
    """Return the name of one of an input's files."""
    return f"{split_glob(name)[0]}/{key}".removeprefix("./") if key else name


def files_of(name: str, home: Path) -> Files:
    """Return no file for an input that is out of sight."""
    try:
        return _files_of(name, home)
    except OSError:
        return {}


def _files_of(name: str, home: Path) -> Files:
    folder, stars = split_glob(name)
    if (path := path_of(name, home)).is_file():
        return {} if is_search_space(path) else {"": path}
    if not stars:
        return files_in(path)
    if not stars[-1]:
        return {f"{key}/": path for key, path in _below(folder, len(stars) - 1, home, folders=True)}
    suffix = suffix_of(name)
    found = _below(folder, len(stars), home)
    return {k: path for k, path in found if suffix_of(k) == suffix and not is_search_space(path)}


def kinds_in(name: str, home: Path) -> list[str]:
    """Return a glob for each type of file in a folder, at any depth, or in the listing `folder/*`.

    Code is left out, since it counts where it is imported. So is a type that is added later.
    """
    folder, stars = split_glob(name)
    if stars:
        keys = [key for key, _ in _below(folder, len(stars), home)]
    elif os.path.isdir(path := path_of(name, home)):  # noqa: PTH112
        keys = [str(file).removeprefix(f"{path}/") for file in walk_files(path)]
    else:
        return [name] if files_of(name, home) and suffix_of(name) not in NEVER_DATA else []
    pairs = {(key.rpartition("/")[0], suffix_of(key)) for key in keys}
    kinds = PathSet()
    for inner, suffix in pairs:
        if suffix not in (".py", *NEVER_DATA):
            key = "/".join(stars) if stars else f"{inner}/*".removeprefix("/")
            kinds.add(name_within(name, key + suffix))
    return [*kinds.fewest(), *[f"{name}/"] * bool(stars)]


def _below(name: str, depth: int, home: Path, folders: bool = False) -> Iterator[tuple[str, Path]]:
    """Yield the files, or else the folders, that lie exactly so deep in a folder."""
    waiting = [("", path_of(name, home), depth)]
    for prefix, folder, left in waiting:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in (each for each in entries if not is_stray(each.name)):
                if entry.is_dir() and is_walked(entry.path):
                    if left > 1:
                        waiting.append((f"{prefix}{entry.name}/", folder / entry.name, left - 1))
                    elif folders:
                        yield prefix + entry.name, folder / entry.name
                elif left == 1 and not folders and entry.is_file():
                    yield prefix + entry.name, folder / entry.name
