"""Finds the files that a program writes, and what it adds to them."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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
        self.written_at = 0.0
        self._end = before.end if before else b""
        self._stamp = (-1, -1)

    def changed(self, ended: bool) -> bool:
        """Whether there is more to read. If the file was written anew, `offset` goes back to 0."""
        try:
            status = self.path.stat()
            stamp = (status.st_size, status.st_mtime_ns)
            if stamp == self._stamp and not ended:
                return False
            # A run that repeats an earlier one writes the same bytes over the old file.
            repeated = ended and self.offset == self._old_size == status.st_size
            self._stamp, self.written_at = stamp, status.st_mtime
            if repeated or _end_of(self.path, self.offset) != self._end:
                self._old_size = -1
                self.offset, self._end = 0, b""
        except OSError:
            return False
        return status.st_size > self.offset

    def advance(self, content: bytes) -> None:
        """Marks these bytes as read."""
        self.offset += len(content)
        self._end = (self._end + content[-_FINGERPRINT_BYTES:])[-_FINGERPRINT_BYTES:]


class Folders:
    """Lists the files of interest in a trial's folders. Links to elsewhere are not followed."""

    def __init__(self, roots: Sequence[Path], wanted: Callable[[str], bool]) -> None:
        self._roots, self._wanted = roots, wanted
        self._before: dict[Path, Before] = {}
        for path, _ in self._walk():
            with suppress(OSError):
                status = path.stat()
                end = _end_of(path, status.st_size)
                self._before[path] = Before(status.st_size, status.st_mtime_ns, end)
        self._files: dict[str, GrowingFile] = {}
        self._next_scan = 0.0

    def written(self, ended: bool) -> list[GrowingFile]:
        """Returns the files that the program has written to so far."""
        started = time.monotonic()
        if ended or started >= self._next_scan:
            for path, name in self._walk():
                if name not in self._files and self._is_written(path):
                    self._files[name] = GrowingFile(path, name, self._before.get(path))
            self._next_scan = started + (time.monotonic() - started) / _SCAN_SHARE
        return list(self._files.values())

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
    with path.open("rb") as file:
        start = file.seek(max(0, size - _FINGERPRINT_BYTES))
        return file.read(size - start)
