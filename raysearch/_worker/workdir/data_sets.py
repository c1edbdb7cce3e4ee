"""Tells a data set that a trial has downloaded or unpacked from the trial's results."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cache
from pathlib import PurePath

from .live_files import Stamp

_LEAST_BYTES, _LEAST_FILES = 2**20, 200
"""Less than this does no harm among the results."""


class DataSets:
    """What a trial has written before its training began, and what it has read."""

    def __init__(self, is_in_project: Callable[[PurePath], bool]) -> None:
        self._is_in_project = cache(is_in_project)
        self.early: Mapping[PurePath, Stamp] = {}
        self._read: set[tuple[PurePath, str]] = set()

    def note_read(self, name: PurePath) -> None:
        """The hook names only some of a folder's files, so one stands for all with its suffix."""
        self._read.add((name.parent, name.suffix))

    def among(
        self, written: Mapping[PurePath, Stamp], models: Collection[PurePath]
    ) -> list[PurePath]:
        """Returns the early files that were read back, or have a new folder to themselves.

        With no later file at all, such a folder may hold the result.
        """
        early: dict[PurePath, list[PurePath]] = defaultdict(list)
        in_use, has_later = set(), False
        for name, stamp in written.items():
            is_later = self.early.get(name) != stamp
            has_later |= is_later
            if is_later or name in models:
                in_use.add(self._folder_of(name))
            else:
                early[self._folder_of(name)].append(name)
        found = []
        for folder, names in early.items():
            read = [name for name in names if (name.parent, name.suffix) in self._read]
            stands_apart = folder not in in_use and not self._is_in_project(folder)
            data = names if stands_apart and (read or has_later) else read
            if len(data) >= _LEAST_FILES or sum(written[n][0] for n in data) >= _LEAST_BYTES:
                found += data
        return found

    def advice(self, data_set: Collection[PurePath]) -> str:
        folder = self._folder_of(first := min(data_set))
        path = folder if folder.parts else first
        return (
            f"It wrote a data set to '{path}', which is kept in the study's downloads/. Add "
            f"`shares: [{path}]` if all trials can use the same one."
        )

    def _folder_of(self, name: PurePath) -> PurePath:
        """Returns the outermost folder of the file that the trial made, or else the innermost."""
        return next((f for f in reversed(name.parents) if not self._is_in_project(f)), name.parent)
