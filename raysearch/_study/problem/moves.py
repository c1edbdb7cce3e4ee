"""Finds the files that trials name by absolute paths again, after a move."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..._base.nested import Keys, dotted, within
from ..._space.params.tree import Choice
from ..._space.space import Space
from ..._trainable.user_code import in_file
from ..folder import Manifest


def beside_study(params: Any, manifest: Manifest, study: Path) -> Any:
    """Replace each path that is gone by the one that has moved along with the study."""

    def find(path: str, _: Keys) -> str:
        moved = _shifted(path, manifest.path, study)
        return moved if not _exists(path) and _exists(moved) else path

    return _each_path(params, find)


def as_in_space(params: Any, before: Manifest, space: Space, study: Path) -> Any:
    """Respell each path as `space` now does, unless an edit has made it another file."""

    def find(path: str, keys: Keys) -> str:
        now = [new for place, new in _paths_in(space.tree) if place == keys]
        if path in now:
            return path
        if len(now) == 1 and within(dotted(keys), space.spec.scored_on):
            return now[0]  # the study's identity says that its content is the same
        moved = _shifted(path, before.folder, space.folder), _shifted(path, before.path, study)
        return next((new for new in now if new in moved), path)

    return _each_path(params, find)


def missing_paths(params: Any) -> set[str]:
    """Return the paths that do not exist, in a trial's parameters or in a space's tree."""
    return {path for _, path in _paths_in(params) if not _exists(path)}


def _each_path(node: Any, change: Callable[[str, Keys], str], keys: Keys = ()) -> Any:
    if isinstance(node, dict):
        return {key: _each_path(item, change, (*keys, key)) for key, item in node.items()}
    if isinstance(node, list):
        return [_each_path(item, change, (*keys, i)) for i, item in enumerate(node)]
    return change(node, keys) if isinstance(node, str) and node.startswith("/") else node


def _paths_in(node: Any, keys: Keys = ()) -> Iterator[tuple[Keys, str]]:
    if isinstance(node, Choice):
        for value in node.values:
            yield from _paths_in(value, keys)
        for branch in (node.branches or {}).values():
            yield from _paths_in(branch, keys[:-1])
    elif isinstance(node, dict | list):
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _paths_in(item, (*keys, key))
    elif isinstance(node, str) and node.startswith("/"):
        yield keys, node


def _shifted(path: str, old: str, new: Path) -> str:
    return os.path.normpath(new / os.path.relpath(path, old))


def _exists(path: str) -> bool:
    return os.path.exists(place[0] if (place := in_file(path)) else path)  # noqa: PTH110
