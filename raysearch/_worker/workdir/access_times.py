"""Tells which files of a trial's copy of the project have been read, in C or by a shell too."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..._hook.paths import PathSet
from .live_files import Stamp, stamp_of


class AccessTimes:
    """Sets each file's access time to zero, so that the kernel updates it at the first read."""

    def __init__(self, tree: str) -> None:
        self._tree = f"{tree}/"
        self._files: dict[str, Stamp] = {}
        self._links = PathSet()
        self._with_links: set[str] = set()
        """The folders that lead to a file of the user's, whose times are left alone."""
        self._reset(tree)
        self._works = self._try_it()

    def holds(self, path: str) -> bool:
        """Return whether a file, or all of a folder, is the trial's own and no original."""
        is_linked = path in self._with_links or f"{path}/" in self._links
        return path.startswith(self._tree) and not is_linked

    def tells_all_in(self, folder: str) -> bool:
        """Return whether every read in a folder shows. None does on a disk mounted `noatime`."""
        return self._works and Path(folder).is_dir() and self.holds(folder)

    def read_in(self, folder: str) -> Iterator[str]:
        for path in self._files if self._works else ():
            with suppress(OSError):
                if path.startswith(folder + "/") and Path(path).stat().st_atime_ns:
                    yield path

    def _reset(self, folder: str) -> None:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    self._reset(entry.path)
                    if entry.path not in self._with_links:
                        continue
                elif entry.is_file(follow_symlinks=False):
                    status = entry.stat()
                    self._files[entry.path] = stamp_of(status)
                    if status.st_atime_ns and status.st_nlink == 1:
                        os.utime(entry, ns=(0, status.st_mtime_ns))
                    continue
                else:
                    self._links.names.add(f"{entry.path}/")
                self._with_links.add(folder)

    def _try_it(self) -> bool:
        with suppress(OSError):
            for path, (size, changed) in self._files.items():
                if size and not Path(path).stat().st_atime_ns:
                    with Path(path).open("rb", buffering=0) as file:
                        file.read(1)
                    works = Path(path).stat().st_atime_ns > 0
                    os.utime(path, ns=(0, changed))
                    return works
        return False
