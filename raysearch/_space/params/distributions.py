"""Reads the distributions of the `params` block into a tree."""

import difflib
import math
from typing import Any

from ..._base.errors import suggest
from ..._base.nested import MISSING, Keys, dig, dotted
from ..yaml.document import Document
from .tree import Choice, Range, searched

KINDS = ("uniform", "loguniform", "quniform", "randint", "lograndint", "choice")

_MOST_MULTIPLES = 10**12


def read_tree(document: Document) -> dict[str, Any]:
    return _block(document, document.data.get("params") or {}, ("params",), (), ())


def _block(document: Document, block: dict[Any, Any], written: Keys, path: Keys, name: Keys) -> Any:
    return {
        key: _node(document, value, (*written, key), (*path, key), (*name, key))
        for key, value in block.items()
    }


def _node(document: Document, node: Any, written: Keys, path: Keys, name: Keys) -> Any:
    if isinstance(node, list):
        return list(_block(document, dict(enumerate(node)), written, path, name).values())
    if not isinstance(node, dict):
        return node
    kinds = [key for key in node if key in KINDS]
    if not kinds:
        _refuse_misspelt_kind(document, node, written)
        return _block(document, node, written, path, name)

    kind = kinds[0]
    extras = ("default",) if kind == "choice" else ("default", "or")
    for key in node:
        if key not in (kind, *extras):
            raise document.error((*written, key), f"{kind} has no such key. {suggest(key, extras)}")
    common: dict[str, Any] = {"name": dotted(name), "path": path, "written": written}
    common["default"] = node.get("default", MISSING)
    if kind != "choice":
        low, high, q = _bounds(document, kind, node[kind], (*written, kind))
        return Range(
            kind=kind, low=low, high=high, q=q, otherwise=node.get("or", MISSING), **common
        )

    options, at = node[kind], (*written, kind)
    if not options or not isinstance(options, list | dict):
        raise document.error(at, "needs at least one option, as in [a, b].")
    if isinstance(options, list):
        if any(searched(_node(document, options, at, path, name))):
            raise document.error(
                at, "a list of options holds plain values. Write branches: {a: {x: ...}, b: {}}."
            )
        values = [value for i, value in enumerate(options) if value not in options[:i]]
        return Choice(values=values, **common)
    branches = {}
    for value, branch in options.items():
        if not isinstance(branch, dict | None):
            raise document.error((*at, value), "a branch is a block of parameters, or {}.")
        branches[value] = _block(document, branch or {}, (*at, value), path[:-1], (*name, value))
    if isinstance(default := common["default"], str):
        common["default"] = {str(value).lower(): value for value in branches}.get(
            default.lower(), default
        )
    return Choice(values=list(branches), branches=branches, **common)


def _refuse_misspelt_kind(document: Document, node: dict[Any, Any], written: Keys) -> None:
    others = [key for key in node if key not in ("default", "or")]
    if len(others) == 1 and isinstance(node[others[0]], list | dict):
        key = others[0]
        if len(node) > 1 or difflib.get_close_matches(str(key).lower(), KINDS, cutoff=0.8):
            raise document.error((*written, key), f"no such distribution. {suggest(key, KINDS)}")


def _bounds(document: Document, kind: str, given: Any, at: Keys) -> tuple[Any, Any, Any]:
    form = "[low, high, q]" if kind == "quniform" else "[low, high]"
    numbers = isinstance(given, list) and all(
        type(x) in (int, float) and abs(x) < 1e300 for x in given
    )
    if not numbers or len(given) != form.count(",") + 1:
        raise document.error(at, f"takes numbers as {form}, but got {given}.")
    low, high, q = given[0], given[1], dig(given, [2], None)
    if low > high:
        raise document.error(at, f"the bounds are reversed. Write [{high:g}, {low:g}].")
    if kind.startswith("log") and low <= 0:
        raise document.error(
            at, f"a log range must begin above 0, not at {low:g}. To try 0 as well, add `or: 0`."
        )
    if kind.endswith("int"):
        if low % 1 or high % 1:
            raise document.error(at, f"takes whole numbers, but got {given}. Use uniform.")
        return int(low), int(high), None
    if q is not None and q > 0 and high - low > q * _MOST_MULTIPLES:
        raise document.error(at, f"a q of {q:g} is too fine for this range. Use uniform.")
    if q is not None and (q <= 0 or not math.isclose((high - low) / q, round((high - low) / q))):
        raise document.error(at, f"q must be above 0 and divide {high - low:g}, but is {q:g}.")
    return low, high, q
