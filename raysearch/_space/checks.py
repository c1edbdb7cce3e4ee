"""Checks that whatever a space can propose suits the trainable, before any trial runs."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from .._base.errors import InputError, suggest
from .._base.links import link, linkable, links_in
from .._base.nested import MISSING, Keys, dig, flatten
from .models import Problem, own_defaults, problems
from .params.tree import Choice, Range, build, searched
from .yaml.document import Document


def find_defaults(
    document: Document, tree: dict[str, Any], model: type[BaseModel], steps: int | None
) -> dict[str, Any] | None:
    """Gives the fixed values, each `default:` and the trainable's own, or None if one lacks."""
    own = own_defaults(model)
    left_out, not_listed = [], []

    def default(leaf: Range | Choice) -> Any:
        value = dig(own, leaf.path) if leaf.default is MISSING else leaf.default
        if value is MISSING:
            left_out.append(leaf)
        elif leaf.default is MISSING and leaf.nearest(value) is MISSING:
            not_listed.append(leaf)  # such as the `step` policy, whose keys nobody has given
        return value

    params = build(tree, default)
    found = problems(model, params, steps)
    if found and not (left_out or not_listed):
        raise _located(document, tree, params, found[0])
    takes_anything = model.model_config.get("extra") == "allow"  # so it has no defaults of its own
    return None if found or (left_out and takes_anything) else params


def check_links(document: Document, tree: dict[str, Any]) -> None:
    """Raises `InputError` for a `${params.NAME}` that some trial would get as text."""
    for params in probe_params(tree) if links_in(document.data.get("params")) else ():
        known = linkable(params)
        if any(name.startswith("params.params.") for name in known):
            return  # the program's own config has a block of that name, and such macros for it
        left = {name: links_in(value) for name, value in flatten(link(params)).items()}
        for name, macro in ((n, m) for n, macros in left.items() for m in macros if m not in known):
            message = f"not every trial has {macro}. {suggest(macro, known)}"
            raise at_parameter(document, name, message)
        for name in filter(left.get, left):
            raise at_parameter(document, name, "its links lead in a circle. Give one a value.")


def at_parameter(document: Document, name: str, message: str) -> InputError:
    """Gives the error for a parameter with this dotted name, which may be nested or not."""
    whole = ("params", name)
    at = whole if whole in document.places else ("params", *name.split("."))
    return document.error(at, message, name=whole)


def check_ranges(
    document: Document, tree: dict[str, Any], model: type[BaseModel], steps: int | None
) -> None:
    """Raises `InputError` if a bound or an option does not suit the model of the parameters."""
    points, refused = probe_params(tree), []
    for params in points:
        for problem in problems(model, params, steps)[:1]:
            refused.append(_located(document, tree, params, problem))
            if not problem.across_fields:
                raise refused[-1]
    if len(refused) == len(points):
        raise refused[0]


def probe_params(tree: dict[str, Any]) -> list[dict[str, Any]]:
    """Lists each distribution's extremes and options in turn, with the others at typical values."""
    points = [{**when, leaf.name: v} for leaf, when in searched(tree) for v in _probes(leaf)]
    return [point_params(tree, point) for point in ({}, *points)]


def point_params(tree: dict[str, Any], point: Mapping[str, Any]) -> dict[str, Any]:
    """Builds parameters with the named values of `point`, and typical values for others."""
    return build(tree, lambda leaf: point.get(leaf.name, next(_probes(leaf))))


def _probes(leaf: Range | Choice) -> Iterator[Any]:
    if isinstance(leaf, Choice):
        yield from leaf.values
        return
    if leaf.q or leaf.integer:
        yield min(leaf.high, leaf.low + (leaf.q or 1))
    else:  # an inner value that is not whole shows a continuous range on an integer
        yield leaf.low + (leaf.high - leaf.low) / 2.718281828
    yield from (leaf.low, leaf.high)
    yield from (value for value in (leaf.otherwise, leaf.default) if value is not MISSING)


def _located(
    document: Document, tree: dict[str, Any], params: dict[str, Any], problem: Problem
) -> InputError:
    written = _written(tree, params, problem.path, ("params",))
    return document.error(written, problem.message, name=("params", *problem.path))


def _written(tree: Any, params: Any, path: Keys, at: Keys) -> Keys:
    """Finds where in the file the parameter at `path` comes from, given the branches taken."""
    if not path or not isinstance(tree, dict):
        return (*at, *path)
    for key, node in tree.items():
        if isinstance(node, Choice) and node.branches and dig(params, [key]) in node.values:
            branch, inside = node.branches[params[key]], (*at, key, "choice", params[key])
            if path[0] == key:
                return inside
            found = _written(branch, params, path, inside)
            if path[0] in branch or found != (*inside, *path):
                return found
    return _written(tree.get(path[0]), dig(params, path[:1]), path[1:], (*at, path[0]))
