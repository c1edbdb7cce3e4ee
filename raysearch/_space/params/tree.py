"""The `params` block: fixed values, with distributions in the places that are searched."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..._base.nested import MISSING, Keys, dig, merge


@dataclass(frozen=True, kw_only=True, eq=False)
class Searched:
    name: str
    """Unique in the space: a parameter of a branch carries the branch's name."""
    path: Keys
    """Its place among the trainable's parameters."""
    written: Keys
    """Its place in the file."""
    default: Any = MISSING


@dataclass(frozen=True, kw_only=True, eq=False)
class Range(Searched):
    kind: str
    low: float
    high: float
    q: float | None = None
    otherwise: Any = MISSING
    """The value of `or`, taken in place of a draw about half of the time."""

    @property
    def log(self) -> bool:
        return self.kind.startswith("log")

    @property
    def integer(self) -> bool:
        return self.kind.endswith("int") or all(type(x) is int for x in (self.low, self.q))

    def nearest(self, value: Any) -> Any:
        """Gives the nearest value that can be drawn, or MISSING for anything but a number."""
        if value == self.otherwise:
            return value
        if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
            return MISSING
        value = min(max(value, self.low), self.high)
        if not (self.q or self.integer):
            return float(value)
        value = self.low + round((value - self.low) / (self.q or 1)) * (self.q or 1)
        # low + k * q gives 0.30000000000000004.
        return int(value) if self.integer else float(f"{value:.12g}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Choice(Searched):
    values: list[Any]
    branches: dict[Any, dict[Any, Any]] | None = None
    """The parameters that each value brings; they join the block that holds the choice."""

    def nearest(self, value: Any) -> Any:
        return value if value in self.values else MISSING


Pick = Callable[[Range | Choice], Any]


def build(tree: Any, pick: Pick) -> Any:
    """Builds parameters, asking `pick` for each active distribution. MISSING leaves one out."""
    if isinstance(tree, Range | Choice):
        return pick(tree)
    if isinstance(tree, list):
        items = [build(item, pick) for item in tree]
        return MISSING if any(item is MISSING for item in items) else items
    if not isinstance(tree, dict):
        return tree
    block: dict[Any, Any] = {}
    brought: dict[Any, Any] = {}
    for key, node in tree.items():
        if (value := build(node, pick)) is MISSING:
            continue
        block[key] = value
        if isinstance(node, Choice) and node.branches and value in node.values:
            brought = merge(brought, build(node.branches[value], pick))
    return merge(block, brought)


def searched(
    tree: Any, when: Mapping[str, Any] | None = None
) -> Iterator[tuple[Range | Choice, Mapping[str, Any]]]:
    """Yields every distribution, with the choices (by name) under which it is active."""
    when = when or {}
    if isinstance(tree, Range | Choice):
        yield tree, when
    if isinstance(tree, Choice) and tree.branches:
        for value, branch in tree.branches.items():
            yield from searched(branch, {**when, tree.name: value})
    elif isinstance(tree, dict | list):
        for node in tree.values() if isinstance(tree, dict) else tree:
            yield from searched(node, when)


def values_in(tree: Any, params: Mapping[str, Any]) -> dict[Range | Choice, Any]:
    """Gives the value that `params` holds for each distribution that it makes active."""
    found = {}

    def look_up(leaf: Range | Choice) -> Any:
        if (value := dig(params, leaf.path)) is not MISSING:
            found[leaf] = value
        return value

    build(tree, look_up)
    return found


def fingerprint(params: Mapping[str, Any]) -> str:
    """Gives a text that is equal for equal parameters, in any order, and for 1 and 1.0."""
    return json.dumps(json.loads(json.dumps(params), parse_int=float), sort_keys=True)
