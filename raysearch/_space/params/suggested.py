"""The distributions that an Optuna objective has suggested from, as a tree of parameters.

Each is kept as a search space would write it, such as `{"loguniform": [1e-5, 0.1]}`.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from .tree import Choice, Range

Written = dict[str, list[Any]]
"""One distribution, as its kind with its bounds or its options."""


def leaf_of(name: str, written: Written) -> Range | Choice:
    ((kind, given),) = written.items()
    place: dict[str, Any] = {"name": name, "path": (name,), "written": ("params", name)}
    if kind == "choice":
        return Choice(values=list(given), **place)
    return Range(kind=kind, **dict(zip(("low", "high", "q"), given, strict=False)), **place)


def as_written(leaf: Range | Choice) -> Written:
    if isinstance(leaf, Choice):
        return {"choice": leaf.values}
    return {leaf.kind: [leaf.low, leaf.high, *([leaf.q] if leaf.q else [])]}


def suggested_tree(trials: Iterable[Mapping[str, Written]]) -> dict[str, Any]:
    """Return a distribution for each name that holds all which these trials have had for it."""
    tree: dict[str, Any] = {}
    for distributions in trials:
        widen(tree, distributions)
    return tree


def widen(tree: dict[str, Any], distributions: Mapping[str, Written]) -> bool:
    """Make the tree hold one more trial's distributions. Return whether it has changed."""
    has_changed = False
    for name, written in distributions.items():
        if (old := tree.get(name)) and as_written(old) == written:
            continue
        new = _union(old, leaf_of(name, written))
        if not old or as_written(new) != as_written(old):
            tree[name], has_changed = new, True
    return has_changed


def _union(old: Range | Choice | None, new: Range | Choice) -> Range | Choice:
    if isinstance(old, Choice) and isinstance(new, Choice):
        return replace(old, values=old.values + [v for v in new.values if v not in old.values])
    if not (isinstance(old, Range) and isinstance(new, Range)):
        return old or new
    low, high = min(old.low, new.low), max(old.high, new.high)
    is_on_grid = not old.q or (old.low - new.low) % old.q == 0
    if (old.kind, old.q) == (new.kind, new.q) and is_on_grid:
        return replace(old, low=low, high=high)
    kind = "randint" if old.integer and new.integer else "uniform"
    return replace(old, kind=kind, low=low, high=high, q=None)


def option_label(option: Any) -> Any:
    """Return an option as the record holds it: a plain value as it is, and any other as text."""
    if type(option).__module__ == "numpy" and not getattr(option, "ndim", 1):
        option = option.item()
    if option is None or (type(option) in (bool, int, float, str) and option == option):
        return option
    return getattr(option, "__name__", None) or re.sub(r" at 0x[0-9a-f]+", "", str(option))
