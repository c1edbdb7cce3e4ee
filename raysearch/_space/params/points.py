"""Reads `search.try_first`: points that give some searched parameters, and leave out the rest."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from ..._base.errors import suggest
from ..._base.nested import MISSING, Keys, dig, dotted, flatten, merge
from ..._trainable.spec import OptunaObjective
from ..models import problems
from ..yaml.document import Document
from ..yaml.values import proper, read_value
from .suggested import option_label
from .tree import Choice, Range, build, searched, values_in


def read_points(
    document: Document,
    tree: dict[str, Any],
    defaults: dict[str, Any] | None,
    model: type[BaseModel],
    steps: int | None,
) -> list[dict[str, Any]]:
    """Gives all parameters of each point. Like the defaults, they may lie outside the ranges."""
    written = dig(document.data, ("search", "try_first"), None) or []
    if isinstance(written, dict):
        written = document.data["search"]["try_first"] = [written]
    names = {dotted(leaf.path): leaf.path for leaf, _ in searched(tree)}
    options = [v for leaf, _ in searched(tree) if isinstance(leaf, Choice) for v in leaf.values]
    points = []
    for index, point in enumerate(written):
        at: Keys = ("search", "try_first", index)
        given = {name.removeprefix("params."): value for name, value in flatten(point).items()}
        if model is OptunaObjective.Params:  # its names are known only once it has run
            points.append({name: option_label(value) for name, value in given.items()})
            written[index] = points[-1]
            continue
        for name, value in given.items():
            path = tuple(name.split("."))
            read = read_value(value, document.place((*at, name)), model, path)
            given[name] = read if read in options else proper(model, path, value)
        params = _fill(tree, defaults, _nest(given, names))
        drawn = flatten(params)
        for name, value in given.items():
            if drawn.get(name, MISSING) == value:
                continue
            if name in names:
                raise document.error(at, f"{name} belongs to another branch. Name that one too.")
            advice = "Make it a choice under params." if name in drawn else suggest(name, names)
            raise document.error(at, f"{name} is not searched, so a point cannot set it. {advice}")
        for problem in problems(model, params, steps):
            raise document.error(at, f"{dotted(problem.path)}: {problem.message}")
        written[index] = given  # so that the stored space means the same from any folder
        points.append(params)
    return points


def complete_point(
    tree: dict[str, Any], defaults: dict[str, Any] | None, params: Mapping[str, Any]
) -> dict[str, Any]:
    """Finds the point of this space that is nearest to the parameters of another."""
    return _fill(tree, defaults, params, inside=True)


def _fill(
    tree: dict[str, Any],
    defaults: dict[str, Any] | None,
    given: Mapping[str, Any],
    inside: bool = False,
) -> dict[str, Any]:
    """Fills in what `given` leaves out, with its default or else the middle of its range."""
    known = values_in(tree, defaults or {})

    def pick(leaf: Range | Choice) -> Any:
        value = dig(given, leaf.path)
        for option in (leaf.nearest(value) if inside else value, known.get(leaf, leaf.default)):
            if option is not MISSING:
                return option
        if isinstance(leaf, Choice):
            return leaf.values[0]
        middle = math.sqrt(leaf.low * leaf.high) if leaf.log else (leaf.low + leaf.high) / 2
        return leaf.nearest(middle)

    return build(tree, pick)


def _nest(flat: Mapping[str, Any], paths: Mapping[str, Keys]) -> dict[str, Any]:
    """Nests dotted names. `paths` tells a key that holds a dot from a block with a key."""
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        for key in reversed(paths.get(name) or name.split(".")):
            value = {key: value}
        nested = merge(nested, value)
    return nested
