"""Nested dictionaries, addressed by key paths."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Keys = tuple[Any, ...]

MISSING: Any = object()
_PAIRS = "raysearch.pairs"


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def dig(tree: Any, keys: Sequence[Any], default: Any = MISSING) -> Any:
    """The value at `keys`, or `default` where the path leads nowhere."""
    for key in keys:
        in_list = isinstance(tree, list) and isinstance(key, int) and key < len(tree)
        if not in_list and not (isinstance(tree, Mapping) and key in tree):
            return default
        tree = tree[key]
    return tree


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """One dotted name for each value. Lists stay whole."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def merge(base: Mapping[Any, Any], over: Mapping[Any, Any]) -> dict[Any, Any]:
    merged = dict(base)
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both else value
    return merged


def with_value(tree: Mapping[Any, Any], name: str, value: Any) -> dict[Any, Any]:
    """Return a copy in which a dotted name has this value, or is removed if the value is None."""
    for key, block in tree.items():  # a key may hold dots itself, or be a number
        if isinstance(block, Mapping) and name.startswith(f"{key}."):
            return {**tree, key: with_value(block, name.removeprefix(f"{key}."), value)}
    key = next((key for key in tree if str(key) == name), MISSING)
    if value is None:
        return {other: block for other, block in tree.items() if other != key}
    head, dot, rest = name.partition(".")
    if key is MISSING and dot:
        return {**tree, head: with_value({}, rest, value)}
    return {**tree, name if key is MISSING else key: value}


def within(name: str, blocks: Sequence[str]) -> bool:
    """Whether a dotted name is one of `blocks`, or lies inside one."""
    return any(name == block or name.startswith(f"{block}.") for block in blocks)


def overlaps(name: str, others: Sequence[str]) -> bool:
    """Whether a dotted name is one of `others`, lies inside one, or holds one."""
    return within(name, others) or any(within(other, [name]) for other in others)


def with_text_keys(tree: Any) -> Any:
    """JSON would turn the key 0 into "0", so a mapping with such a key becomes a list of pairs."""
    if isinstance(tree, list):
        return [with_text_keys(item) for item in tree]
    if not isinstance(tree, Mapping):
        return tree
    pairs = [[key, with_text_keys(value)] for key, value in tree.items()]
    return dict(pairs) if all(isinstance(key, str) for key in tree) else {_PAIRS: pairs}


def with_any_keys(tree: Any) -> Any:
    if isinstance(tree, list):
        return [with_any_keys(item) for item in tree]
    if not isinstance(tree, Mapping):
        return tree
    return {key: with_any_keys(value) for key, value in tree.get(_PAIRS, tree.items())}


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """Return a copy of nested dictionaries and lists, with `change` applied to each other value."""
    if isinstance(tree, dict):
        return {key: map_leaves(change, item) for key, item in tree.items()}
    return [map_leaves(change, item) for item in tree] if isinstance(tree, list) else change(tree)
