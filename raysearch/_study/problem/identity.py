"""What makes two runs the same study: the trainable, the metric, the length and the data."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Any

from ..._base.nested import dig, flatten, with_text_keys
from ..._space.space import Space
from ..._trainable.user_code import in_file
from ..fingerprints.data import data_in, files_in, is_data, of_files, outline, outline_files
from ..fingerprints.hashes import short_hash
from ..folder import SCORED_BY

CONTENT = "the data's content"
"""A key of a class's identity. If a stored identity lacks it, the problem holds it instead."""


def command_of(space: Space) -> list[str]:
    """Return a program's command as its user wrote it, but for where the project lies."""
    words = [word for word in space.settings.command or () if word != "${no_args}"]
    return without_place(space, words)


def without_place(space: Space, value: Any) -> Any:
    """Make paths relative to the project or the home folder, so that they hold after a move."""
    if isinstance(value, list):
        return [without_place(space, item) for item in value]
    if not isinstance(value, str):
        return value
    for folder, short in ((space.folder, ""), (Path.home(), "~/")):
        if value.startswith(f"{folder}/"):
            return short + value.removeprefix(f"{folder}/")
    return value


def data_content(space: Space) -> str | None:
    """Fingerprint the whole content of the files that a class is scored on, if there are any."""
    if space.kind.has_own_loop:
        return None
    values = list(_scored_on(space).values())
    values += [item for value in values if isinstance(value, list) for item in value]
    paths = [Path(v) for v in values if isinstance(v, str) and _is_path(v)] + _data_paths(space)
    groups = [{n: f for n, f in files_in(path).items() if is_data(f)} for path in paths]
    # One call for all, since `data_paths` may name each of a million images.
    files = {f"{i}/{name}": file for i, group in enumerate(groups) for name, file in group.items()}
    return of_files(files) if files else None


def identify(space: Space, command: str = "tune") -> dict[str, Any]:
    """Return a study's identity. A class's data counts by its content, and not by its place."""
    identity = {
        "trainable": command_of(space) or _without_paths(space.settings.trainable),
        "metric": space.metric,
        "mode": space.mode,
        "search.score": space.settings.search.score,
        "steps": None if space.endless else space.steps,
    }
    if space.scored_by[0] != space.metric:
        identity[SCORED_BY] = list(space.scored_by)
    if space.settings.pattern:
        identity["pattern"] = space.settings.pattern
    identity |= {f"params.{name}": _identity_of(space, v) for name, v in _scored_on(space).items()}
    if files := [file for path in _data_paths(space) for file in data_in(path)]:
        outlined = outline_files([file.name for file in files], files)
        identity["params.data"] = f"{identity.get('params.data')}, with {outlined}"
    if whole_content := data_content(space):
        identity[CONTENT] = whole_content
    if command == "train":  # there, other parameters are another run, not more of this one
        identity["params"] = _hash_params(space, space.defaults or {})
        if space.recipe:
            stages = [(stage.step, _hash_params(space, stage.params)) for stage in space.recipe]
            identity["recipe"] = short_hash(stages)
        identity["search.seed"] = space.settings.search.seed
    return identity


def _hash_params(space: Space, params: dict[str, Any]) -> str:
    values = {name: _identity_of(space, value) for name, value in flatten(params).items()}
    return short_hash(with_text_keys(values))


def _scored_on(space: Space) -> dict[str, Any]:
    params = space.example.model_dump(mode="json", fallback=str)
    values = {name: dig(params, name.split("."), None) for name in space.spec.scored_on}
    return {name: value for name, value in values.items() if value is not None}


def _data_paths(space: Space) -> list[Path]:
    with chdir(space.folder):
        return [path.absolute() for path in space.spec.data_paths(space.example)]


def _identity_of(space: Space, value: Any) -> Any:
    """Describe a value. A script may download into its data folder, so that counts by name."""
    return without_place(space, value) if space.kind.has_own_loop else _without_paths(value)


def _is_path(text: str) -> bool:
    return os.path.isabs(text) and os.path.exists(text)  # noqa: PTH110, PTH117


def _without_paths(value: Any) -> Any:
    """Replace each path in a value with a description of what lies there."""
    if isinstance(value, list):
        return [_without_paths(item) for item in value]
    if not isinstance(value, str):
        return value
    if place := in_file(value):  # its content belongs to the problem
        return f"{place[0].name}:{place[1]}"
    return outline(Path(value)) if _is_path(value) else value
