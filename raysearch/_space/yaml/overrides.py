"""Applies the command line's KEY=VALUE arguments to a document."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._base.errors import InputError
from ..._base.nested import MISSING, Keys, dig
from ..._trainable.schedule import Schedule
from .document import MAX_DEPTH, Document, Place, parse, read_scalar

_REPLACES = {"steps": "epochs", "epochs": "steps"}


def override(document: Document, argument: str) -> None:
    name, equals, text = argument.partition("=")
    if not equals or "" in name.split("."):
        raise InputError(f"'{argument}' is not KEY=VALUE. Write, say, budget.trials=8.")
    place = Place(f"argument {argument}", Path.cwd(), is_argument=True)
    if name.count(".") >= MAX_DEPTH:
        raise InputError(f"{place.label}: this is nested over {MAX_DEPTH} deep. Flatten it.")
    value, places = _value(text, place)
    block: Any = document.data
    keys: Keys = ()
    *parents, last = _parts(document.data, name)
    if not parents and last in _REPLACES:
        block.pop(_REPLACES[last], None)
    if parents == ["metric"] and not isinstance(block.get("metric"), dict):
        raise InputError(
            f"{place.label}: this would replace the metric. Give every objective, as in "
            "metric='{accuracy: max, latency_ms: min}'."
        )
    for part in parents:
        key = _key(block, part, place)
        keys = (*keys, key)
        if not isinstance(dig(block, [key]), dict | list):
            _put(document, keys, {}, {(): place})
        block = block[key]
    keys = (*keys, _key(block, last, place))

    branches = dig(block, [keys[-1], "choice"])
    if isinstance(branches, dict) and isinstance(value, str):
        # Naming one branch keeps the parameters that come with it.
        for key in (key for key in branches if _loosely(str(key)) == _loosely(value)):
            block[keys[-1]] = {"choice": {key: branches[key]}, "default": key}
            return
    if keys[-2:] == ("schedule", "policy") and isinstance(value, str):
        for key in Schedule._unused_by(value):  # they were written for the policy it replaces
            if not document.place((*keys[:-1], key)).is_argument:
                block.pop(key, None)
    for target in _in_branches(block, keys) or [keys]:
        _put(document, target, value, places)


def _parts(block: Any, name: str) -> list[str]:
    """Splits a name at its dots, except where the file has a key that holds them."""
    parts, found = name.split("."), []
    while parts:
        sizes = range(len(parts), 1, -1)
        size = next((n for n in sizes if dig(block, [".".join(parts[:n])]) is not MISSING), 1)
        found.append(".".join(parts[:size]))
        parts, block = parts[size:], dig(block, found[-1:])
    return found


def _loosely(name: str) -> str:
    return Schedule._proper("policy", name)


def _value(text: str, place: Place) -> tuple[Any, dict[Keys, Place]]:
    """Reads a value. Only brackets and quotes mean YAML, so a path needs no further quoting."""
    if text[:1] + text[-1:] in ("[]", "{}", "''", '""') and not os.path.exists(text):  # noqa: PTH110
        value, places = parse(text, lambda line: place.label, place.folder)
        return value, places | {(): place}
    return read_scalar(text, place.label), {(): replace(place, spelling=text)}


def _key(block: Any, part: str, place: Place) -> Any:
    if not isinstance(block, list):
        return part
    if not (part.isdecimal() and int(part) < len(block)):
        raise InputError(
            f"{place.label}: '{part}' must be a place in a list of {len(block)}, from 0."
        )
    return int(part)


def _in_branches(block: Any, keys: Keys) -> list[Keys]:
    """Finds the branches that set the same parameter, and would hide a value beside them."""
    return [
        (*keys[:-1], sibling, "choice", name, keys[-1])
        for sibling in (block if isinstance(block, dict) else ())
        if isinstance(branches := dig(block, [sibling, "choice"]), dict)
        for name, branch in branches.items()
        if isinstance(branch, dict) and keys[-1] in branch
    ]


def _put(document: Document, keys: Keys, value: Any, places: dict[Keys, Place]) -> None:
    dig(document.data, keys[:-1])[keys[-1]] = value
    kept = {old: at for old, at in document.places.items() if old[: len(keys)] != keys}
    document.places = kept | {(*keys, *inner): place for inner, place in places.items()}
