"""Reads a point that is added to a study, by `raysearch add` or by Optuna's `enqueue_trial`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._base.errors import InputError
from ..._base.nested import MISSING, dotted, flatten
from ..space import Space
from ..yaml.document import Document, Place
from ..yaml.overrides import override
from .points import read_points
from .tree import Choice, Range, searched


def given_values(arguments: Sequence[str]) -> dict[str, Any]:
    """Read NAME=VALUE arguments into values by dotted name."""
    document = Document({})
    for argument in arguments:
        override(document, argument)
    return flatten(document.data)


def added_point(space: Space, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return all the parameters of a point, or raise `InputError` if the space has no such point.

    What `given` leaves out takes its default, as in `search.try_first`.
    """
    data = {"search": {"try_first": [_by_path(space, given)]}}
    document = _Unplaced(data, {(): Place("the added point", Path.cwd())})
    updates = None if space.kind.has_own_loop else space.steps
    return read_points(document, space.tree, space.defaults, space.spec.Params, updates)[0]


class _Unplaced(Document):
    def error(self, keys: Any, message: str, *more: Any, **options: Any) -> InputError:
        return InputError(f"The point cannot be added: {message}")


def _by_path(space: Space, given: Mapping[str, Any]) -> dict[str, Any]:
    """Translate the names and values of Optuna's axes. All others stay as they are."""
    values = dict(given)
    for leaf, _ in searched(space.tree):
        value = values.pop(leaf.name, MISSING)
        if isinstance(leaf, Range) and values.pop(f"{leaf.name}?", "on") == "off":
            value = leaf.otherwise
        if isinstance(leaf, Choice) and isinstance(value, str) and value not in leaf.values:
            with suppress(ValueError):  # Optuna holds a list or a block as JSON
                value = json.loads(value)
        if value is not MISSING:
            values[dotted(leaf.path)] = value
    return values
