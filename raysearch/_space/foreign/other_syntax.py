"""Reads the distributions of other tuners under `params`, so that none becomes a fixed value."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from ..._base.nested import Keys, dotted
from ..models import types_at
from ..params.distributions import KINDS, read_tree
from ..params.tree import searched
from ..yaml.document import Document, to_yaml_line
from .wandb_sweep import read_parameter

_OF_WANDB = {"min", "max", "values", "value", "distribution", "probabilities", "q", "mu", "sigma"}
_OF_OPTUNA = {"low", "high", "lower", "upper", "bounds", "choices", "log", "step", "type", "scale"}
_RANGES = ({"min", "max"}, {"low", "high"}, {"lower", "upper"}, {"bounds"}, {"choices"}, {"values"})
_OUR_KEYS = ("default", "or")


def translate_params(document: Document, model: type[BaseModel]) -> list[str]:
    """Rewrites W&B's and Ray's forms as ours, and gives notices. Forms in doubt are refused."""
    notices: list[str] = []
    grids: list[Keys] = []

    def walk(node: Any, at: Keys) -> Any:
        if isinstance(node, list):
            return [walk(item, (*at, index)) for index, item in enumerate(node)]
        if not isinstance(node, dict) or _is_block_of(model, at[1:], node):
            return _inside(node, at, walk)
        ours = {key: node[key] for key in _OUR_KEYS if key in node}
        theirs = {key: value for key, value in node.items() if key not in ours}
        if theirs.keys() == {"grid_search"}:
            grids.append(at)
            return {"choice": theirs["grid_search"], **ours}
        if theirs and theirs.keys() <= _OF_WANDB and _is_wandb(theirs):
            translated, more = read_parameter(document, at, theirs)
            notices.extend(more)
            if "value" in theirs:
                return translated
            if "distribution" not in theirs and "values" not in theirs:
                label, form = document.place(at).label, to_yaml_line(translated)
                notices.append(f"{label}: {dotted(at)} is searched as {form}, as W&B would.")
            return translated | ours
        if _is_range(theirs):
            raise document.error(
                at,
                "this looks like a range, and is not one of ours. Write {uniform: [low, high]}, "
                "{loguniform: [low, high]}, {randint: [low, high]} or {choice: [a, b]}. For fixed "
                "values, wrap the block as the only option: {choice: [{...}]}.",
            )
        return _inside(node, at, walk)

    if document.data.get("params"):
        document.data["params"] = _inside(document.data["params"], ("params",), walk)
    if grids and len(grids) == len(list(searched(read_tree(document)))):
        document.data["search"] = {"sampler": "grid", **(document.data.get("search") or {})}
    return notices


def _inside(node: Any, at: Keys, walk: Callable[[Any, Keys], Any]) -> Any:
    if not isinstance(node, dict):
        return node
    if at != ("params",) and node.keys() & set(KINDS):
        branches = node.get("choice")
        if not isinstance(branches, dict):
            return node
        inside = {key: _inside(b, (*at, "choice", key), walk) for key, b in branches.items()}
        return node | {"choice": inside}
    return {key: walk(value, (*at, key)) for key, value in node.items()}


def _is_block_of(model: type[BaseModel], path: Keys, node: dict[Any, Any]) -> bool:
    """Whether a class declares a block with these keys, which may well be `min` and `max`."""
    return bool(node) and all(types_at(model, (*path, key)) for key in node)


def _is_wandb(block: dict[Any, Any]) -> bool:
    searched_inside = any(isinstance(value, dict) for value in block.values())
    telling = block.keys() >= {"min", "max"} or block.keys() & {"values", "distribution"}
    return bool(telling) and not searched_inside


def _is_range(block: dict[Any, Any]) -> bool:
    searched_inside = any(isinstance(value, dict) for value in block.values())
    known = block.keys() <= _OF_WANDB | _OF_OPTUNA
    return known and not searched_inside and any(pair <= block.keys() for pair in _RANGES)
