"""Tells the worker of each file that the code writes, in time for it to keep a copy.

While the code trains, its next update waits for the worker. Code that has made no update may never
make one, so it waits before each write.
"""

from __future__ import annotations

import gc
import io
import os
import resource
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .stream import Stream

_ORDERED_FILES = 32
"""Past so many new files of one suffix in a folder, the code unpacks data, and does not wait."""
_BLOCK_BYTES = 512
_FILE_OBJECTS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class _OpenFile:
    """A file that the code has left open, or appends to."""

    def __init__(self, objects: list[Any], size: int) -> None:
        self.objects, self.size = [weakref.ref(each) for each in objects], size

    def flush(self) -> bool:
        """Write out what Python holds back. Return whether the file is still open."""
        still_open = False
        for reference in self.objects:
            with suppress(AttributeError, ValueError, RuntimeError):  # it is gone, closed or in use
                reference().flush()  # type: ignore[union-attr]
                still_open = True
        return still_open


class Writes:
    """The files that one process writes in the `watched` folders."""

    def __init__(self, stream: Stream, watched: list[str]) -> None:
        self._stream, self._watched = stream, tuple(folder + os.sep for folder in watched)
        self.is_training = False
        self._known: set[str] = set()
        self._counts: Counter[tuple[str, str]] = Counter()
        self.after_fork()

    def after_fork(self) -> None:
        self._opened: dict[str, int] = {}
        """The files opened since the last look, each with the thread that did it."""
        self._appended: set[str] = set()
        self._open: dict[str, _OpenFile] = {}
        self._in_background: dict[str, _OpenFile] = {}
        """Those that another thread is still writing, while the training goes on."""
        self._changed: set[str] = set()
        self._explained_bytes = 0
        self._blocks = _blocks_written()

    @property
    def busy(self) -> list[str]:
        """The files that are not whole yet."""
        return [*self._in_background]

    def watches(self, path: str) -> bool:
        return path.startswith(self._watched) and "__pycache__" not in path

    def note(self, kind: str, path: str, source: str | None) -> None:
        """Take a file that the code is `writing`, `appending` to, `moving` to, or `removing`."""
        is_new = path not in self._known
        if kind == "appending":
            self._appended.add(path)
            if is_new:
                self._stream.tell(kind, path=path)
        else:
            sort = os.path.dirname(path), os.path.splitext(path)[1]
            self._counts[sort] += is_new
            if self.is_training or (is_new and self._counts[sort] > _ORDERED_FILES):
                self._stream.tell(kind, path=path, source=source)
            else:
                self.flush_open_files()
                self._stream.ask(kind, path=path, source=source)
            self._changed.add(path)
            self._open.pop(path, None)
        if kind == "writing" or (kind == "appending" and is_new):
            self._opened[path] = threading.get_ident()
        self._known.add(path)

    def flush_open_files(self, before_telling: Callable[[], None] = lambda: None) -> None:
        """Tell how long each log is, so that the worker reads its rows in their right order."""
        if self._opened:
            self._find_open_files()
        for path in [*self._open, *self._appended.difference(self._open)]:
            file = self._open.get(path) or _OpenFile([], -1)
            if not file.flush():
                self._open.pop(path, None)
            size = _size_of(path)
            if size != file.size:
                before_telling()
                self._stream.tell("grew", path=path, size=size)
                self._explained_bytes += size - max(file.size, 0) + resource.getpagesize()
                file.size = size
        self._appended.clear()

    def close_count(
        self, describe: Callable[[], None], before_waiting: Callable[[], None], ends: bool = False
    ) -> None:
        """Wait until the worker holds what was written since the last update, if anything was."""
        if self._opened or self._open or self._appended:
            self.flush_open_files(describe)
        for path, file in list(self._in_background.items()):
            if ends or not any(each() and not each().closed for each in file.objects):  # type: ignore[union-attr]
                del self._in_background[path]
                self._changed.add(path)
        # Python hears nothing of a file that C code writes, but the kernel counts its blocks.
        blocks = _blocks_written()
        written_bytes, self._blocks = (blocks - self._blocks) * _BLOCK_BYTES, blocks
        if self._changed or written_bytes > self._explained_bytes:
            describe()
            before_waiting()
            seen_bytes = sum(_size_of(path) + resource.getpagesize() for path in self._changed)
            unseen = written_bytes > self._explained_bytes + seen_bytes
            self._changed.clear()
            facts = {"wrote": bool(written_bytes), "unseen": unseen, "ends": ends}
            self._stream.ask("count_closed", busy=self.busy, **facts)
        self._explained_bytes = 0

    def _find_open_files(self) -> None:
        opened, self._opened = self._opened, {}
        paths = {os.path.realpath(path): path for path in opened}
        descriptors = {}
        for name in os.listdir("/proc/self/fd"):
            with suppress(OSError, KeyError):
                descriptors[int(name)] = paths[os.readlink(f"/proc/self/fd/{name}")]
        objects: dict[str, list[Any]] = {path: [] for path in descriptors.values()}
        for each in gc.get_objects() if descriptors else ():
            if type(each) in _FILE_OBJECTS:
                with suppress(OSError, ValueError, KeyError, AttributeError):
                    objects[descriptors[each.fileno()]].append(each)
        for path, found in objects.items():
            is_text = any(isinstance(each, io.TextIOWrapper) for each in found)
            if is_text or path in self._appended:
                self._open[path] = _OpenFile(found, -1)
            elif opened[path] != threading.get_ident():
                self._in_background[path] = _OpenFile(found, -1)
            else:  # the code saved it, and did not close it
                _OpenFile(found, -1).flush()


def _blocks_written() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_oublock


def _size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0
