"""Describes what a program holds when its training begins, or when it ends before that."""

from __future__ import annotations

import gc
import math
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from types import FrameType
from typing import Any

from ..libraries import is_library

# A config has no more than this, and a program's other dicts and lists may be huge.
_MOST_ITEMS, _MOST_LEVELS, _LONGEST_TEXT = 300, 6, 1000


def plain(value: Any) -> Any:
    """Return a value as JSON can hold it, or None if it cannot."""
    if isinstance(value, (list, tuple)) and len(value) <= _MOST_ITEMS:
        return [plain(item) for item in value if not isinstance(item, (list, tuple))]
    if isinstance(value, (str, os.PathLike)):
        return os.fsdecode(value)[:_LONGEST_TEXT]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value if type(value) in (bool, int) else None


def leaves(config: Any, prefix: str = "") -> dict[str, Any]:
    """Return the values of a config by their dotted names. OmegaConf's `${...}` stay as written."""
    if type(config).__name__ == "DictConfig":
        config = sys.modules["omegaconf"].OmegaConf.to_container(config, resolve=False)
    found: dict[str, Any] = {}
    for key, value in islice(config.items(), _MOST_ITEMS):
        if not isinstance(value, Mapping):
            found[f"{prefix}{key}"] = plain(value)
        elif prefix.count(".") < _MOST_LEVELS:
            found.update(leaves(value, f"{prefix}{key}."))
    return found


def describe(frames: list[FrameType]) -> dict[str, Any]:
    """Return the user's calls among the frames, their variables, and the optimisers' settings."""
    own = [frame for frame in frames if _is_own(frame)]
    variables = dict(vars(sys.modules["__main__"]))
    for frame in own:
        variables.update(frame.f_locals)
    configs = []
    for name, value in variables.items():
        if not name.startswith("_"):
            with suppress(Exception):  # any object of the program's may lie here
                config = vars(value).get("_cfg_dict") if _is_of_mmengine(value) else value
                configs += [leaves(config)] if isinstance(config, Mapping) else []
    return {
        "calls": [(os.path.abspath(f.f_code.co_filename), f.f_lineno) for f in own],
        "numbers": {k: plain(v) for k, v in variables.items() if type(v) in (int, float)},
        "configs": configs,
        "optimizers": _optimizers(),
    }


def _is_of_mmengine(value: Any) -> bool:
    return type(value).__name__ == "Config"


def _is_own(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not file.startswith("<") and not is_library(os.path.abspath(file))


def _optimizers() -> list[list[dict[str, Any]]]:
    """List each torch optimiser's defaults and groups. A warm-up lowers only a group's rate."""
    base = getattr(sys.modules.get("torch.optim"), "Optimizer", None)
    every = (
        (vars(each) for each in gc.get_objects() if issubclass(type(each), base)) if base else ()
    )
    # A library's wrapper shares the `defaults` of the optimiser inside it.
    built = {id(each["defaults"]): each for each in every if "defaults" in each}
    return [
        [
            {key: plain(group.get(key)) for key in ("lr", "weight_decay")}
            for group in (each["defaults"], *each.get("param_groups", ())[:_MOST_ITEMS])
        ]
        for each in built.values()
    ]
