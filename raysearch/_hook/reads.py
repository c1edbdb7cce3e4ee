"""Tells the worker which files the code reads."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

_FILES_NAMED = 32
"""Of a folder's files with one suffix, so many are named. A data set may have a million."""


class Reads:
    def __init__(self, tell: Callable[..., None], given: dict[str, Any]) -> None:
        self._tell = tell
        self._named: dict[tuple[str, str], set[str]] = {}

    def opened(self, path: str) -> None:
        if "-packages/" in path or path.endswith(".pyc"):
            return
        named = self._named.setdefault((os.path.dirname(path), os.path.splitext(path)[1]), set())
        if len(named) < _FILES_NAMED and path not in named:
            named.add(path)
            self._tell("read", path=path)

    def listed(self, path: str) -> None:
        """Take a folder that the code has listed."""

    def flush(self) -> None:
        """Tell what has been gathered."""
