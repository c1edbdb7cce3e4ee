"""Turns the names and values of metrics, parameters and tags into ones that MLflow accepts."""

import re
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from mlflow.entities import Metric

from ..trial import AVERAGED, Report

_LONGEST_PARAM, _LONGEST_TAG = 6000, 5000
_LONGEST_NAME = 240  # which leaves room for a number that tells two names apart


class Names:
    """Gives each series of one run a name of its own, though MLflow allows few characters."""

    def __init__(self) -> None:
        self._given: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()

    def assign(self, names: Iterable[str], kind: str = "") -> dict[str, str]:
        """Map names to MLflow's. Those that are valid as they are get the first pick."""
        found = {}
        for name in sorted(names, key=lambda name: (_valid(name) != name, name)):
            if (kind, name) not in self._given:
                valid = _valid(name)
                options = (valid if n == 1 else f"{valid}_{n}" for n in count(1))
                self._given[kind, name] = next(key for key in options if key not in self._taken)
                self._taken.add(self._given[kind, name])
            found[name] = self._given[kind, name]
        return found

    def knows(self, name: str) -> bool:
        return ("", name) in self._given

    def metrics(self, reports: Iterable[Report]) -> list[Metric]:
        """Return every point of the reports' metrics and curves."""
        points = []
        for report in reports:
            when = int(report.time * 1000)
            values = report.values
            for name, key in self.assign(values).items():
                points.append(Metric(key, values[name], when, report.step))
            for name, key in self.assign(report.curves, "curve").items():
                points += [Metric(key, value, when, step) for step, value in report.curves[name]]
        return points


def as_params(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: _text(values[name], _LONGEST_PARAM) for name, key in Names().assign(values).items()
    }


def as_tags(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: _text(value, _LONGEST_TAG) for key, value in values.items()}


def _text(value: Any, limit: int) -> str:
    return str(value).encode(errors="replace").decode().replace("\0", " ")[:limit]


def _valid(name: str) -> str:
    """MLflow takes only names that could be relative file paths, of up to 250 characters."""
    if name.startswith(AVERAGED):  # MLflow titles a chart with the last part of its name alone
        name = f"{name.removeprefix(AVERAGED)}_averaged"
    parts = re.sub(r"[^\w./ -]", "_", name)[:_LONGEST_NAME].split("/")
    return "/".join(part if part and not part.startswith(".") else f"_{part[1:]}" for part in parts)
