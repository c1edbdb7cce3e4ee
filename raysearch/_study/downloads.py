"""Tells what a program has added to its own inputs, such as a data set that it downloaded."""

import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path, PurePosixPath

from .fingerprints import files_in, of_files
from .problem import Problem, without


def find_downloads(
    inputs: Mapping[str, Path],
    problem: Problem,
    known: Mapping[str, list[str]],
    period: tuple[float, float],
) -> dict[str, list[str]]:
    """Add to `known` the files that appeared in each input during a run of the study.

    They count as the program's only if all the rest is as it was at the run's start, since a file
    that a user edits meanwhile bears the same times.
    """
    found = dict(known)
    for name, path in inputs.items():
        if not _has_new_entries(path, period[0]):
            continue
        files = without(files_in(path), known.get(name, ()))
        new = {key for key, file in files.items() if period[0] < file.stat().st_ctime <= period[1]}
        rest = {key: file for key, file in files.items() if key not in new}
        if new and of_files(rest) == problem.data.get(name, of_files({})):
            found[name] = sorted({*known.get(name, ()), *_topmost(new, set(rest))})
    return found


def _has_new_entries(path: Path, since: float) -> bool:
    """A new file shows in its folder's time, which spares a look at each of a million files."""
    folders = (Path(folder) for folder, _, _ in os.walk(path))
    return any(each.stat().st_ctime > since for each in chain([path], folders))


def _topmost(new: set[str], others: set[str]) -> set[str]:
    """Name a folder that holds only new files in place of all those files."""
    mixed = {".", *(str(parent) for name in others for parent in PurePosixPath(name).parents)}

    def top(name: str) -> str:
        folders = map(str, reversed(PurePosixPath(name).parents))
        return next((folder for folder in folders if folder not in mixed), name)

    return set(map(top, new))
