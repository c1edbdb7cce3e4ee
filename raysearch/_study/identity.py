"""What makes two runs the same study: the things that decide what a score means."""

import hashlib
import json
import os
from contextlib import chdir
from pathlib import Path
from typing import Any

from .._base.files import data_files
from .._base.nested import dig, flatten, with_text_keys
from .._space.space import Space
from .._trainable.user_code import in_file

_SAMPLE_BYTES = 2**20


def identify(space: Space) -> dict[str, Any]:
    """Files count by their content, not their place, so a study can move with its data."""
    params = space.example.model_dump(mode="json", fallback=str)
    identity = {
        "trainable": _placeless(space, space.settings.command)
        or _fingerprint(space.settings.trainable),
        "metric": space.metric,
        "mode": space.mode,
        "search.score": space.settings.search.score,
        "steps": None if space.endless else space.steps,
    }
    if space.settings.pattern:
        identity["pattern"] = space.settings.pattern
    for name in space.spec.scored_on:
        if (value := dig(params, name.split("."), None)) is not None:
            identity[f"params.{name}"] = _essence(space, value)
    with chdir(space.folder):
        led_to = space.spec.data_paths(space.example)
    if files := [file for path in led_to for file in _data_in(path)]:
        content = short_hash([[(f.name, f.stat().st_size) for f in files], _first(files)])
        identity["params.data"] = (
            f"{identity.get('params.data')}, with {len(files)} files ({content})"
        )
    return identity


def identify_run(space: Space) -> dict[str, Any]:
    """For `train`, where other parameters are another run, not more of this one."""
    params = {name: _essence(space, value) for name, value in flatten(space.defaults or {}).items()}
    run = {"params": short_hash(with_text_keys(params)), "search.seed": space.settings.search.seed}
    return identify(space) | run


def short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _essence(space: Space, value: Any) -> Any:
    """A script may well download into its data folder, or keep a cache there."""
    return _placeless(space, value) if space.own_loop else _fingerprint(value)


def _placeless(space: Space, value: Any) -> Any:
    if isinstance(value, list):
        return [_placeless(space, item) for item in value]
    for folder, short in ((space.folder, ""), (Path.home(), "~/")):
        if isinstance(value, str) and value.startswith(f"{folder}/"):
            return short + value.removeprefix(f"{folder}/")
    return value


def _fingerprint(value: Any) -> Any:
    if isinstance(value, list):
        return [_fingerprint(item) for item in value]
    if not isinstance(value, str):
        return value
    if place := in_file(value):  # code may be edited within a study; each trial records its source
        return f"{place[0].name}:{place[1]}"
    if not (os.path.isabs(value) and os.path.exists(value)):  # noqa: PTH110, PTH117
        return value
    path = Path(value)
    if path.is_file():
        return f"a file of {path.stat().st_size} bytes ({short_hash(_sample(path))})"
    files = _data_in(path)
    listing = [(file.relative_to(path).as_posix(), file.stat().st_size) for file in files]
    return f"a folder of {len(files)} files ({short_hash([listing, _first(files)])})"


def _data_in(path: Path) -> list[Path]:
    """The search space and the user's code may lie among the data, and may be edited."""
    files = data_files(path) if path.is_dir() else [path]
    return [f for f in files if f.is_file() and f.suffix not in (".py", ".yml", ".yaml")]


def _first(files: list[Path]) -> list[str]:
    return [*map(_sample, files[:8])]


def _sample(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.sha256(file.read(_SAMPLE_BYTES)).hexdigest()
    except OSError:
        return "unreadable"
