"""Finds the files that a program writes, and what it adds to them."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...clock import Clock, Moment

_SKIPPED = frozenset((".git", "__pycache__", "node_modules", "site-packages", "_working"))
"""`_working` is where a trial's files show a copy of its working folder."""
_FINGERPRINT_BYTES = 1024
_SCAN_SHARE = 0.02
"""The share of the time that may go into looking for new files."""


class Before(NamedTuple):
    """How a file was when the program started."""

    size: int
    changed_ns: int
    end: bytes


class GrowingFile:
    """A file that the program may append to, or write anew."""

    def __init__(self, path: Path, name: str, before: Before | None) -> None:
        self.path, self.name = path, name
        """`name` is its path within the trial's folder."""
        self.offset = self._old_size = before.size if before else 0
        self.at = Moment()
        """When the part that is to be read now was written."""
        self.is_told = False
        """Whether the hook tells of the writes to it."""
        self.limit: float = math.inf
        """How far it may be read: what lies beyond was written after further updates."""
        self._end = before.end if before else b""
        self._stamp: tuple[float, ...] = ()

    def changed(self, ended: bool) -> bool:
        """Whether there is more to read. If the file was written anew, `offset` goes back to 0."""
        try:
            status = self.path.stat()
            stamp = (status.st_size, status.st_mtime_ns, self.limit)
            if stamp == self._stamp and not ended:
                return False
            # A run that repeats an earlier one writes the same bytes over the old file.
            repeated = ended and self.offset == self._old_size == status.st_size
            self._stamp, self.at = stamp, self.at._replace(time=status.st_mtime)
            if repeated or _end_of(self.path, self.offset) != self._end:
                self._old_size = -1
                self.offset, self._end = 0, b""
        except OSError:
            return False
        return min(status.st_size, self.limit) > self.offset

    def advance(self, content: bytes) -> None:
        """Marks these bytes as read."""
        self.offset += len(content)
        self._end = (self._end + content[-_FINGERPRINT_BYTES:])[-_FINGERPRINT_BYTES:]


class Folders:
    """Lists the files of interest in a trial's folders. Links to elsewhere are not followed."""

    def __init__(self, roots: Sequence[Path], wanted: Callable[[str], bool], clock: Clock) -> None:
        self._roots, self._wanted, self._clock = roots, wanted, clock
        self.grown: dict[GrowingFile, float] = {}
        """The file whose length the hook has just told, with that length."""
        self.stands_still = False
        self._before: dict[Path, Before] = {}
        for path, _ in self._walk():
            with suppress(OSError):
                status = path.stat()
                end = _end_of(path, status.st_size)
                self._before[path] = Before(status.st_size, status.st_mtime_ns, end)
        self._files: dict[str, GrowingFile] = {}
        self._next_scan = 0.0

    def name_of(self, path: Path) -> str | None:
        """Returns a file's path within the trial's folders, or None if it lies elsewhere."""
        real = path.parent.resolve() / path.name
        root = next(
            (root for root in map(Path.resolve, self._roots) if real.is_relative_to(root)), None
        )
        return real.relative_to(root).as_posix() if root else None

    def tell(self, path: Path) -> GrowingFile | None:
        """Takes a file that the hook has seen written. Returns it if it is of interest."""
        if not (self._wanted(str(path)) and (name := self.name_of(path))):
            return None
        if name not in self._files:
            self._files[name] = GrowingFile(path, name, self._before.get(path))
        self._files[name].is_told = True
        return self._files[name]

    def written(self, ended: bool) -> list[GrowingFile]:
        """Returns the files that may be read now, each stamped with the present moment.

        A program that trains runs ahead of us. So its files are read only as far as the hook has
        said, or while it stands still.
        """
        started, clock = time.monotonic(), self._clock
        stands_still = ended or self.stands_still
        if ended or (started >= self._next_scan and (stands_still or not clock.has_optimizer)):
            for path, name in self._walk():
                if name not in self._files and self._is_written(path):
                    self._files[name] = GrowingFile(path, name, self._before.get(path))
            self._next_scan = started + (time.monotonic() - started) / _SCAN_SHARE
        files = self._files.values() if stands_still or not clock.has_optimizer else self.grown
        for file in files:
            file.limit = self.grown.get(file, math.inf)
            file.at = (
                clock.now if file.is_told or not clock.updates else clock.now._replace(update=None)
            )
        return list(files)

    def _is_written(self, path: Path) -> bool:
        before = self._before.get(path)
        try:
            status = path.stat()
        except OSError:
            return False
        return before is None or (status.st_size, status.st_mtime_ns) != before[:2]

    def _walk(self) -> Iterator[tuple[Path, str]]:
        """Yields each name once: a later root may hold copies of an earlier one's files."""
        seen = set()
        for root in self._roots:
            for parent, folders, names in os.walk(root):
                folders[:] = sorted(folder for folder in folders if folder not in _SKIPPED)
                inside = os.path.relpath(parent, root)
                for name in sorted(names):
                    relative = name if inside == "." else f"{inside}/{name}"
                    if relative not in seen and self._wanted(relative):
                        path = Path(parent, name)
                        if not path.is_symlink() and path.is_file():
                            seen.add(relative)
                            yield path, relative


def _end_of(path: Path, size: int) -> bytes:
    """Returns the last bytes before `size`, by which a file is known to have been appended to."""
    # Access times tell which files the program has read.
    with os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_NOATIME", 0)), "rb") as file:
        start = file.seek(max(0, size - _FINGERPRINT_BYTES))
        return file.read(size - start)
