"""Lists, copies and moves the files of code that may still be writing them."""

import filecmp
import os
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from ..._hook.guard import copy_contents

ABOVE = "_parent"
"""Stands for `..` under `files/`."""
APART = "_working"
"""Under `files/`, where the working folder's new files show while the code runs. They stand apart
until it ends, since the code may itself copy them to `files/`."""
LISTING = ".written.json"
"""Under the `files/` of a paused trial, the names of those that came from its working folder."""

Stamp = tuple[int, int]
"""A file's size and the time of its last change."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns


def copy_file(source: Path, target: Path) -> None:
    """Copies a file with its mode and times. Where the file system can, the two share blocks."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # it may be a hard link
    copy_contents(str(source), str(target))


def move_up(files: Path) -> None:
    """Moves the files that stood apart to their places, unless others have taken their names."""
    for name, _ in list(files_under(files / APART)):
        source, target = files / APART / name, files / name
        with suppress(FileExistsError, NotADirectoryError):
            if not target.exists():
                link_file(source, target)
            if filecmp.cmp(source, target):
                remove_file(source, files)


def files_under(folder: Path) -> Iterator[tuple[PurePath, Stamp]]:
    """Yields the relative path and the stamp of each file in a folder that may be changing."""
    for entry in walk(str(folder)):
        with suppress(FileNotFoundError):
            yield PurePath(entry.path[len(str(folder)) + 1 :]), stamp_of(entry.stat())


def final_name(name: PurePath) -> PurePath:
    """Returns the path that a file under `files/` will have when its trial has ended."""
    return name.relative_to(APART) if name.parts[0] == APART else name


def remove_file(file: Path, top: Path) -> None:
    """Deletes the file, and the folders below `top` that this leaves empty."""
    file.unlink(missing_ok=True)
    with suppress(OSError):
        for folder in file.relative_to(top).parents[:-1]:
            (top / folder).rmdir()


def walk(
    folder: str, passed_over: Container[str] = (), top: str = ""
) -> Iterator[os.DirEntry[str]]:
    """Yields the files under a folder. It enters no linked folder."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        if entry.path in passed_over and entry.is_symlink():
            continue
        if entry.is_file(follow_symlinks=False) or _is_link_to_file(entry, top or folder):
            yield entry
        elif entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
            yield from walk(entry.path, passed_over, top or folder)


def _is_link_to_file(entry: os.DirEntry[str], top: str) -> bool:
    """Finds a `last.ckpt` that leads to a file near it. Our own links are absolute."""
    with suppress(OSError):
        if entry.is_symlink() and not Path(entry).readlink().is_absolute():
            return entry.is_file() and Path(entry).resolve().is_relative_to(Path(top).resolve())
    return False


def link_file(source: Path, target: Path) -> None:
    """Gives the file a second name or, on another disk, copies it."""
    with suppress(FileNotFoundError):
        if target.samefile(source):
            return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        copy_file(source, target)
