"""What `raysearch check` has found, and how it is shown."""

import math
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from ..._base.console import number, say
from ..._base.errors import InputError, StudyError
from ..._base.nested import flatten
from ..._space.space import Space
from ..._study.problem.inputs import inputs_of
from ..._study.problem.reads import FilesRead
from ..._worker.metrics import describe_source

_MOST_SHOWN = 20
JSON_KEYS = {
    "metric": "The name of the metric.",
    "mode": "`min` or `max`.",
    "params": "The values that the trial was given.",
    "command": "The command that ran a program.",
    "source": "The kind of source in which the metric was found.",
    "sample": "The line or the record from which it was read.",
    "reports": "The metric's value in each report.",
    "others": "The other numbers of the last report, by name.",
    "model": "The path that `${checkpoint}` would be, or `null` if no model was seen.",
    "model_files": "All files that were saved with that model.",
    "inputs": "The files and folders whose change would make earlier scores stale.",
    "length": "A sentence on whether `steps` fits the code's own epochs.",
    "resume": "A sentence on whether the training went on after a pause, if that was tried.",
    "notes": "Further findings that you should read.",
    "error": "Why the check failed, or `null` if it passed.",
}
"""What each key of `Findings.as_json` holds, for the reference."""


@dataclass
class Findings:
    params: dict[str, Any] | None = None
    command: str | None = None
    source: str | None = None
    """As `MetricReader.source` gives it."""
    sample: str | None = None
    reports: list[dict[str, float]] = field(default_factory=list)
    late: dict[str, float] = field(default_factory=dict)
    """The numbers that came after the last report."""
    model: str | None = None
    """What `${checkpoint}` would be."""
    model_files: list[str] = field(default_factory=list)
    read: FilesRead = field(default_factory=FilesRead)
    length: str | None = None
    """Whether `steps` fits the code's own epochs."""
    resume: str | None = None
    """Whether training went on from where it was paused."""
    notes: list[str] = field(default_factory=list)
    error: InputError | StudyError | None = None

    def as_json(self, space: Space) -> dict[str, Any]:
        metric, mode = space.scored_by
        return {
            "metric": metric,
            "mode": mode,
            "params": self.params,
            "command": self.command,
            "source": self.source and self.source.split()[0],
            "sample": self.sample,
            "reports": [_finite(report.get(metric)) for report in self.reports],
            "others": {name: _finite(value) for name, value in self._others(metric).items()},
            "model": self.model,
            "model_files": self.model_files,
            "inputs": inputs_of(self.read, space),
            "length": self.length,
            "resume": self.resume,
            "notes": self.notes,
            "error": self.error and str(self.error),
        }

    def show(self, space: Space) -> None:
        metric, mode = space.scored_by
        values = [number(report.get(metric)) for report in self.reports]
        params = flatten(self.params or {})
        beside = [name for name in self.model_files if name != self.model]
        inputs = _outermost(inputs_of(self.read, space))
        inputs.sort(key=lambda name: name.endswith(".py"))
        rows = {
            "Parameters": "  ".join(f"{name}={number(value)}" for name, value in params.items()),
            "Command": self.command,
            "Source": self.source and describe_source(self.source),
            "Read in": self.sample,
            "Reports": values and f"{metric} ({mode}): {_listed(values)}",
            "Also logged": ", ".join(self._others(metric)),
            "Model": self.model,
            "Kept with it": _listed(beside),
            "Inputs": _listed(inputs),
            "Length": self.length,
            "Resume": self.resume,
        }
        if self.params is not None:
            say()
        for title, text in rows.items():
            if text:
                say(f"{title:<12} {text}")
        for note in self.notes:
            say(f"Note: {note}", "yellow")

    def _others(self, metric: str) -> dict[str, float]:
        last = self.reports[-1] if self.reports else {}
        return {name: value for name, value in last.items() if name != metric}


def _outermost(paths: list[str]) -> list[str]:
    """Leave out the paths that lie in a folder which is itself listed."""
    listed = set(map(PurePath, paths))
    return [path for path in paths if listed.isdisjoint(PurePath(path).parents)]


def _listed(items: list[str]) -> str:
    if len(items) > _MOST_SHOWN:
        items = [*items[: _MOST_SHOWN - 3], f"... ({len(items)} in all) ...", *items[-3:]]
    return ", ".join(items)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
