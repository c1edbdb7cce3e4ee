"""Opens the store that a program names to MLflow, for reading what earlier runs have left there."""

from __future__ import annotations

import functools
import os
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from .. import observer

_SQLITE = "sqlite:///"
_NOT_FOUND = "RESOURCE_DOES_NOT_EXIST"


def readable(uri: str) -> str | None:
    """Return the URI under which a store can be read with no change to it, or None if it is new.

    MLflow creates a store that it opens, and may migrate a database, so it gets a copy of a file.
    """
    if uri.startswith(_SQLITE):
        file = os.path.realpath(unquote(uri[len(_SQLITE) :].partition("?")[0]))
        return f"{_SQLITE}{_copy_of(file)}" if os.path.isfile(file) else None
    parts = urlparse(uri)
    is_folder = parts.scheme in ("", "file") and not uri.startswith("databricks")
    return uri if not is_folder or os.path.isdir(unquote(parts.path)) else None


@functools.lru_cache(maxsize=None)
def _copy_of(file: str) -> str:
    assert observer.active
    copy = os.path.join(tempfile.mkdtemp(dir=observer.active.folder), "mlflow.db")
    original = sqlite3.connect(f"{Path(file).as_uri()}?mode=ro", uri=True)
    with closing(original), closing(sqlite3.connect(copy)) as target:
        original.backup(target)
    return copy


def read_through(store: Any, names: tuple[str, ...], open_own: Callable[[], Any]) -> None:
    """Make these methods ask the program's own store for what the trial's does not have."""
    for name in names:
        if hasattr(store, name):
            setattr(store, name, functools.partial(_either, getattr(store, name), name, open_own))


def _either(ours: Any, name: str, open_own: Callable[[], Any], *args: Any, **options: Any) -> Any:
    try:
        found = ours(*args, **options)
    except Exception as error:
        if not (is_missing(error) and open_own()):
            raise
    else:
        if found or not (name.startswith("search_") and open_own()):
            return found
    return getattr(open_own(), name)(*args, **options)


def is_missing(error: Exception) -> bool:
    return getattr(error, "error_code", None) == _NOT_FOUND
