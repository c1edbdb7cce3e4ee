"""Tells the worker which files the code reads, lists and imports, and with which libraries."""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import source_from_cache
from types import FrameType, ModuleType
from typing import Any

from .libraries import dist_infos, is_library
from .paths import PathSet, suffix_of

_IMPORTERS = ("_frozen_importlib", "importlib", "linecache", "pkgutil")
"""These modules list folders to find code, or read code to quote it in a traceback."""
_STANDARD = os.path.dirname(os.__file__)
_MOST_SORTS = 50_000

_imported_by_trials: set[str] = set()
"""A function's worker keeps compiled modules loaded, so a later trial need not import them."""


class Reads:
    """The files that one process has read. A forked loader tells only what its parent has not."""

    def __init__(self, tell: Callable[..., None]) -> None:
        self._tell = tell
        self._opened, self._listed, self._written = PathSet(), PathSet(), PathSet()
        self._workers_own = set(sys.modules) - _imported_by_trials
        self._modules: set[str] = set()
        self.gathered: set[tuple[str, str]] = set()
        """Sorts of file, as the code spells them, for each of which a glob has been told."""

    def opened(self, path: str, spelt: str | None = None) -> None:
        if spelt and self._opened.is_gathered(path) and suffix_of(path):
            if len(self.gathered) > _MOST_SORTS:
                self.gathered.clear()
            self.gathered.add(sort_of(spelt))
        if path in self._opened or is_library(path):
            return
        if path.endswith(".pyc"):  # an import looks for this file first, whether or not it exists
            with suppress(ValueError):
                self._imported(source_from_cache(path))
            return
        try:
            status = os.stat(path)
        except OSError:
            return
        if stat.S_ISREG(status.st_mode) and not (path.endswith(".py") and _is_importing()):
            name = self._opened.add(path)
            self._tell("read" if name == path else "read_many", path=name, at=status.st_mtime_ns)

    def opened_to_update(self, path: str) -> None:
        """Take a file that is opened as `r+`, which `numpy.memmap` does by default to read it."""
        self.opened(path)
        if path in self._opened.names and path not in self._written:
            self._written.names.add(path)
            self._tell("read_updatable", path=path)

    def listed(self, path: str) -> None:
        entries = os.path.join(path, "*")
        if entries not in self._listed and not (is_library(path) or _is_importing()):
            self._tell("read_listing", path=self._listed.add(entries))

    def wrote(self, path: str) -> None:
        """Take a file that the code writes, wherever it lies. Such a file is no input."""
        if path not in self._written and "__pycache__" not in path:
            self._tell("read_own", path=self._written.add(path))

    def training_begins(self) -> None:
        self.flush()
        self._tell("read_training", at=time.time_ns())

    def flush(self) -> None:
        """Tell the modules that have been imported since the last call."""
        versions, described = {}, {}
        for name in set(sys.modules) - self._modules:
            self._modules.add(name)
            module = sys.modules.get(name)
            # A lazy module would load itself for any attribute.
            names = object.__getattribute__(module, "__dict__") if _is_module(module) else {}
            file = names.get("__file__")
            if not isinstance(file, str) or not os.path.isabs(file) or name.startswith("raysearch"):
                continue
            if "." not in name and is_library(file):
                root = os.path.dirname(os.path.dirname(file) if "__path__" in names else file)
                if root not in described:
                    described[root] = _versions_in(root)
                version = described[root].get(name.lower(), names.get("__version__"))
                if isinstance(version, str) and root not in (_STANDARD, _STANDARD + "/lib-dynload"):
                    versions[name] = version
            elif name not in self._workers_own and not is_library(file):
                _imported_by_trials.add(name)
                self._imported(file)
        if versions:
            self._tell("read_versions", versions=versions)

    def _imported(self, path: str) -> None:
        """Modules are named one by one, since a package holds many that a program never imports."""
        if path not in self._opened.names and not is_library(path):
            with suppress(OSError):
                self._tell("read_module", path=path, at=os.stat(path).st_mtime_ns)
                self._opened.names.add(path)


def sort_of(path: str) -> tuple[str, str]:
    """Return a path's folder and suffix. This is all that most pictures of a data set cost."""
    return path.rpartition("/")[0], path.rpartition(".")[2]


def _is_module(value: Any) -> bool:
    return issubclass(type(value), ModuleType)


def _versions_in(root: str) -> dict[str, str]:
    parts = (name[: -len(".dist-info")].partition("-") for name in dist_infos(root))
    return {name.lower(): version for name, _, version in parts}


def _is_importing() -> bool:
    """Return whether it is Python's import system that touches the file, and not the code."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__package__")).startswith(str(__package__)):
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") == "tokenize":  # it opens files for `linecache`
        frame = frame.f_back
    name = str(frame.f_globals.get("__name__")) if frame else ""
    return name.startswith(_IMPORTERS) and "resources" not in name
