"""Tells the worker of a program's calls to MLflow and wandb, and of the runs that they go to."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Mapping
from typing import Any

from .. import observer
from ..stream import number

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": lambda values: sum(values) / len(values),
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
}


def given() -> dict[str, Any]:
    """Return what the worker told the hook."""
    assert observer.active
    return observer.active.given


def send(source: str, values: Mapping[Any, Any], step: Any = None, run: str | None = None) -> None:
    """Tell the worker of one call to a logger."""
    tell("logged", source=source, values=dict(values), step=step, run=run)


def tell(kind: str, **fields: Any) -> None:
    if observer.active:
        observer.active.tell(kind, **fields)


class WandbRun:
    """What the worker is told of one run of wandb's, whether that is real or a stand-in."""

    def __init__(self, run_id: str, group: Any) -> None:
        self._id = run_id
        self._summaries: dict[str, list[str]] = {}
        self._history: dict[str, list[float]] = {}
        tell("wandb_run", run=run_id, group=str(group or ""), is_open=True)
        send("wandb", {}, run=run_id)

    def log(self, data: Mapping[str, Any], step: Any = None) -> None:
        send("wandb", {**data, **self._summarise(data)}, step, self._id)

    def set_summary(self, values: Mapping[str, Any]) -> None:
        send("summary", values, run=self._id)

    def define_metric(self, name: str, summary: str | None) -> None:
        """Note which summaries to keep. W&B calls the highest `acc` so far `acc.max`."""
        if summary:
            self._summaries[name] = [kind.strip() for kind in summary.split(",")]

    def finish(self) -> None:
        tell("wandb_run", run=self._id, is_open=False)

    def _summarise(self, data: Mapping[str, Any]) -> dict[str, float]:
        """Return the extremes so far. Other summaries mean something only at the end."""
        extremes = {}
        for name, value in data.items():
            globs = [glob for glob in self._summaries if fnmatch.fnmatchcase(str(name), glob)]
            kinds = {kind for glob in globs for kind in self._summaries[glob]}
            scalar = number(value) if kinds else None
            if scalar is None:
                continue
            self._history.setdefault(name, []).append(scalar)
            for kind in _SUMMARIES.keys() & kinds:
                result = {f"{name}.{kind}": _SUMMARIES[kind](self._history[name])}
                if kind in ("min", "max"):
                    extremes.update(result)
                else:
                    self.set_summary(result)
        return extremes
