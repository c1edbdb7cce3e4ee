"""Reads each value of a document as its field's type means it.

Two spellings of one space then give the same parameters, and so the same study.
"""

import os
import re
from pathlib import Path, PurePath
from types import NoneType
from typing import Any

from pydantic import BaseModel

from ..._base.files import user_path
from ..._base.nested import Keys
from ..._trainable.params import Params
from ..._trainable.user_code import in_file
from ..models import types_at
from ..params.distributions import KINDS
from ..settings import Settings
from .document import Document, Place

_WHOLE = re.compile(r"[-+]?\d{1,6}[eE]\+?0?\d")


def absolute(text: str, folder: Path) -> str:
    return os.path.normpath(folder / user_path(text))


def respell_settings(document: Document) -> None:
    """Restores the spelling of text outside `params`, so that `1.10` in a command stays so."""

    def walk(node: Any, keys: Keys) -> Any:
        if isinstance(node, list):
            return [walk(item, (*keys, i)) for i, item in enumerate(node)]
        if isinstance(node, dict):
            return {k: v if k == "params" else walk(v, (*keys, k)) for k, v in node.items()}
        return _as_text(node, document.place(keys), types_at(Settings, keys))

    document.data = walk(document.data, ())


def respell_params(document: Document, model: type[BaseModel], home: Path | None) -> None:
    """Gives each parameter its proper spelling, and makes paths absolute unless from `home`."""

    def walk(node: Any, written: Keys, path: Keys) -> Any:
        if isinstance(node, list):
            return [walk(item, (*written, i), path) for i, item in enumerate(node)]
        if not isinstance(node, dict):
            return read_value(node, document.place(written), model, path, home)
        if path and node.keys() & set(KINDS):
            return {
                k: (options if k == "choice" else walk)(v, (*written, k), path)
                for k, v in node.items()
            }
        return {k: walk(v, (*written, k), (*path, k)) for k, v in node.items()}

    def options(node: Any, written: Keys, path: Keys) -> Any:
        if not isinstance(node, dict):
            return walk(node, written, path)
        found = {}
        for key, branch in node.items():
            if (name := proper(model, path, key)) in found:
                raise document.error((*written, key), f"'{name}' is given twice. Keep one.")
            document.rename((*written, key), name)
            beside = path[:-1] if isinstance(branch, dict) else path  # its keys join the block
            found[name] = walk(branch, (*written, name), beside)
        return found

    document.data["params"] = walk(document.data.get("params") or {}, ("params",), ())


def read_value(
    value: Any, place: Place, model: type[BaseModel], path: Keys, home: Path | None = None
) -> Any:
    """Reads one value. Text is a path if its type is `Path`, or if it looks so and exists."""
    types = types_at(model, path)
    value = proper(model, path, _as_text(value, place, types))
    if isinstance(value, float) and float not in types and _WHOLE.fullmatch(place.spelling):
        return int(value)
    if not isinstance(value, str) or not value:
        return value
    if place.folder == home and not value.startswith("~/"):
        return value
    full = absolute(value, place.folder)
    typed = any(issubclass(t, PurePath) for t in types) and str not in types and "://" not in value
    likely = path[-1] in ("data", "weights") or any(mark in value for mark in "/.~")
    file = code[0] if (code := in_file(full)) else full
    return full if typed or (likely and os.path.exists(file)) else value  # noqa: PTH110


def proper(model: type[BaseModel], path: Keys, value: Any) -> Any:
    """Gives the one spelling of an option that has several, as `poly` for `Poly`."""
    for block in types_at(model, path[:-1]):
        if issubclass(block, Params) and path[-1] in block.model_fields:
            return block._proper(path[-1], value)
    return value


def _as_text(value: Any, place: Place, types: list[type]) -> Any:
    """Gives a value such as 2024_01 or 1.10 as it was written, if its field takes only text."""
    takes = [t for t in types if t is not NoneType]
    if value is None or isinstance(value, str) or not takes:
        return value
    if all(issubclass(t, str | PurePath) for t in takes):
        return place.spelling or (str(value) if type(value) is int else value)
    return value
