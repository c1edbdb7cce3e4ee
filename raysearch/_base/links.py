"""Gives a parameter that is written as `${params.NAME}` the value of that other parameter."""

import re
from collections.abc import Mapping
from typing import Any

_LINK = re.compile(r"\$\{(params\.[^{}]+)\}")


def link(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters with their links replaced. One that leads to no value stays."""
    linked = dict(params)
    for _ in links_in(params):  # no chain of links is longer than this
        linked = _replaced(linked, linkable(linked))
    return linked


def links_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [name for item in items for name in links_in(item)]
    return _LINK.findall(value) if isinstance(value, str) else []


def linkable(block: Mapping[Any, Any], prefix: str = "params") -> dict[str, Any]:
    """Return each value and each block by the name that a link has for it."""
    found = {}
    for key, value in block.items():
        found[f"{prefix}.{key}"] = value
        found |= linkable(value, f"{prefix}.{key}") if isinstance(value, dict) else {}
    return found


def _replaced(value: Any, known: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, known) for item in value]
    if not isinstance(value, str):
        return value

    def value_of(found: re.Match[str]) -> Any:
        target = known.get(found[1], found[0])
        return found[0] if links_in(target) else target

    whole = _LINK.fullmatch(value)
    return value_of(whole) if whole else _LINK.sub(lambda found: str(value_of(found)), value)
