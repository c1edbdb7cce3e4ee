"""What makes two runs the same study: the trainable, the metric, the length and the data."""

import hashlib
import json
import os
from contextlib import chdir
from pathlib import Path
from typing import Any

from ..._base.files import data_files
from ..._base.nested import dig, flatten, with_text_keys
from ..._space.space import Space
from ..._trainable.user_code import in_file
from ..fingerprints.data import files_in, of_files
from ..folder import SCORED_BY

CONTENT = "the data's content"
"""A key of a class's identity. If a stored identity lacks it, the problem holds it instead."""

_SAMPLE_BYTES = 2**20


def short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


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
    paths = [Path(v) for v in values if isinstance(v, str) and _is_path(v)] + _led_to(space)
    groups = [{n: f for n, f in files_in(path).items() if _is_data(f)} for path in paths]
    # One call for all, since `data_paths` may name each of a million images.
    files = {f"{i}/{name}": file for i, group in enumerate(groups) for name, file in group.items()}
    return of_files(files) if files else None


def identify(space: Space, command: str = "tune") -> dict[str, Any]:
    """Return a study's identity. A class's data counts by its content, and not by its place."""
    identity = {
        "trainable": command_of(space) or _fingerprint(space.settings.trainable),
        "metric": space.metric,
        "mode": space.mode,
        "search.score": space.settings.search.score,
        "steps": None if space.endless else space.steps,
    }
    if space.scored_by[0] != space.metric:
        identity[SCORED_BY] = list(space.scored_by)
    if space.settings.pattern:
        identity["pattern"] = space.settings.pattern
    identity |= {f"params.{name}": _essence(space, v) for name, v in _scored_on(space).items()}
    if files := [file for path in _led_to(space) for file in _data_in(path)]:
        content = short_hash([[(f.name, f.stat().st_size) for f in files], _first(files)])
        identity["params.data"] = (
            f"{identity.get('params.data')}, with {len(files)} files ({content})"
        )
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
    values = {name: _essence(space, value) for name, value in flatten(params).items()}
    return short_hash(with_text_keys(values))


def _scored_on(space: Space) -> dict[str, Any]:
    params = space.example.model_dump(mode="json", fallback=str)
    values = {name: dig(params, name.split("."), None) for name in space.spec.scored_on}
    return {name: value for name, value in values.items() if value is not None}


def _led_to(space: Space) -> list[Path]:
    with chdir(space.folder):
        return [path.absolute() for path in space.spec.data_paths(space.example)]


def _essence(space: Space, value: Any) -> Any:
    """A script may well download into its data folder, so that counts by its name here."""
    return without_place(space, value) if space.kind.has_own_loop else _fingerprint(value)


def _is_path(text: str) -> bool:
    return os.path.isabs(text) and os.path.exists(text)  # noqa: PTH110, PTH117


def _fingerprint(value: Any) -> Any:
    """Describe a value as every release does, since the names of folders are made from this."""
    if isinstance(value, list):
        return [_fingerprint(item) for item in value]
    if not isinstance(value, str):
        return value
    if place := in_file(value):  # its content belongs to the problem
        return f"{place[0].name}:{place[1]}"
    if not _is_path(value):
        return value
    path = Path(value)
    if path.is_file():
        return f"a file of {path.stat().st_size} bytes ({short_hash(_sample(path))})"
    files = _data_in(path)
    listing = [(file.relative_to(path).as_posix(), file.stat().st_size) for file in files]
    return f"a folder of {len(files)} files ({short_hash([listing, _first(files)])})"


def _data_in(path: Path) -> list[Path]:
    files = data_files(path) if path.is_dir() else [path]
    return [file for file in files if file.is_file() and _is_data(file)]


def _is_data(file: Path) -> bool:
    """The search space and the user's code may lie among the data, and may be edited."""
    return file.suffix not in (".py", ".yml", ".yaml")


def _first(files: list[Path]) -> list[str]:
    return [*map(_sample, files[:8])]


def _sample(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.sha256(file.read(_SAMPLE_BYTES)).hexdigest()
    except OSError:
        return "unreadable"
