"""Looks up the columns that `raysearch show` is asked to add, or to sort by."""

import difflib
import math
from collections.abc import Sequence
from typing import Any

from .._base.errors import InputError
from .._base.nested import flatten
from .._study.results.study import StudyResults, Trial


def value_of(trial: Trial, name: str) -> Any:
    """Return a metric or a parameter. The prefixes of `show --csv` tell two of one name apart."""
    return _values(trial).get(name)


def check_names(study: StudyResults, names: Sequence[str]) -> None:
    known = {name for trial in study.trials for name in _values(trial)} if names else set()
    for name in names:
        if name in known or name in study.objectives:
            continue
        metrics = dict.fromkeys(each for trial in study.trials for each in trial.metrics)
        close = difflib.get_close_matches(name, known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InputError(
            f"No trial has a metric or a parameter named {name}.{hint} "
            f"The metrics are: {', '.join(metrics) or 'none yet'}."
        )


def sorted_by(study: StudyResults, sort: str | None) -> tuple[list[Trial], str]:
    """Return the trials in order, and a sentence that says which. `NAME:max` reverses it."""
    if sort is None:
        better = "lower" if study.mode == "min" else "higher"
        return study.ranking, f"Ranked by {study.metric}; {better} is better."
    name, _, mode = sort.rpartition(":")
    if mode not in ("min", "max"):
        floors = [each.metric for each in study.constraints if each.max is None]
        name, mode = sort, study.objectives.get(sort, "max" if sort in floors else "min")
    check_names(study, [name])

    def order(trial: Trial) -> tuple[bool, float]:
        value = value_of(trial, name)
        if value is not None and not isinstance(value, int | float):
            raise InputError(f"Cannot sort by {name}, since {value} is not a number.")
        if value is None or math.isnan(value):
            return not trial.competes, math.inf
        return not trial.competes, value if mode == "min" else -value

    first, other = ("lowest", "max") if mode == "min" else ("highest", "min")
    sentence = f"Sorted by {name}, {first} first (to reverse it: --sort {name}:{other})."
    return sorted(study.ranking, key=order), sentence


def _values(trial: Trial) -> dict[str, Any]:
    prefixed = flatten({"params": trial.params}) | flatten({"metrics": trial.metrics})
    return prefixed | flatten(trial.params) | trial.metrics
