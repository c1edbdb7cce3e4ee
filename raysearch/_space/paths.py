"""Makes the paths in a document absolute, each from the place where it was written."""

import os
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel

from .._kit.user_code import in_file
from .._nested import Keys
from .distributions import KINDS
from .document import Document
from .models import types_at


def absolute(text: str, folder: Path) -> str:
    return os.path.normpath(folder / os.path.expanduser(text))  # noqa: PTH111


def resolve_paths(
    document: Document, model: type[BaseModel], untouched: Path | None = None
) -> None:
    """A value is a path if its parameter is a `Path`, or if it looks like one and exists.

    Values that were written in the folder `untouched` stay as they are.
    """

    def walk(node: Any, written: Keys, path: Keys) -> Any:
        if isinstance(node, list):
            return [walk(item, (*written, i), path) for i, item in enumerate(node)]
        if isinstance(node, dict):
            return {
                k: walk(v, (*written, k), inner(node, k, written, path)) for k, v in node.items()
            }
        types = types_at(model, path)
        typed = any(issubclass(t, PurePath) for t in types)
        if typed and type(node) is int and not {int, float} & set(types):
            node = str(node)  # a folder called 2024
        if not isinstance(node, str) or not node or document.place(written).folder == untouched:
            return node
        full = absolute(node, document.place(written).folder)
        likely = path[-1] in ("data", "weights") or any(mark in node for mark in "/.~")
        file = place[0] if (place := in_file(full)) else full
        is_path = typed and str not in types and "://" not in node
        return full if is_path or (likely and os.path.exists(file)) else node  # noqa: PTH110

    def inner(node: dict[Any, Any], key: Any, written: Keys, path: Keys) -> Keys:
        if path and written[-1] == "choice":  # a branch's parameters are siblings of its choice
            return path[:-1]
        return path if path and node.keys() & set(KINDS) else (*path, key)

    document.data["params"] = walk(document.data.get("params") or {}, ("params",), ())
