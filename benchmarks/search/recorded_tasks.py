"""Recorded learning curves, as problems that answer any proposal with the nearest recording.

A task is an `.npz` file that holds `config_names` (D), `configs` (N x D), `val_loss` and `space`:
JSON with `low`, `high`, `scale` (linear, log or log(1-x)) and `type` for each name. `val_loss` is
N x T with point 0 before any training, or N final scores.
"""

import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Axis:
    """A parameter on the scale log(1-x) is searched as 1-x."""

    name: str
    low: float
    high: float
    log: bool
    integer: bool

    @property
    def kind(self) -> str:
        """Its distribution, by the name that raysearch and Syne Tune share."""
        return ("log" if self.log else "") + ("randint" if self.integer else "uniform")

    @property
    def bounds(self) -> tuple[float, float]:
        return (int(self.low), int(self.high)) if self.integer else (self.low, self.high)

    def scaled(self, value: Any) -> Any:
        low, high, value = (np.log(x) if self.log else x for x in (self.low, self.high, value))
        return (value - low) / (high - low or 1)


@dataclass(frozen=True)
class Task:
    name: str
    axes: list[Axis]
    points: np.ndarray
    """N x D, each parameter scaled to 0..1."""
    curves: np.ndarray
    """N x steps, without the untrained point. A value that is not finite is infinite."""

    @property
    def steps(self) -> int:
        return self.curves.shape[1]

    @property
    def worst(self) -> float:
        """The highest finite value, for a search that cannot be told an infinite one."""
        return float(self.curves[np.isfinite(self.curves)].max())

    def with_reports(self, count: int) -> Self:
        """Keep so many evenly spread points of each curve, with the last."""
        count = min(count, self.steps)
        kept = np.arange(1, count + 1) * self.steps // count - 1
        return replace(self, curves=self.curves[:, kept])

    def curve(self, params: dict[str, Any]) -> list[float]:
        point = [axis.scaled(params[axis.name]) for axis in self.axes]
        return self.curves[np.square(self.points - point).sum(1).argmin()].tolist()

    def score(self, winner: float) -> float:
        """The percentage of recorded configurations whose best value beats it."""
        return 100 * float((self.curves.min(1) < winner).mean())


def read_tasks(folder: Path) -> list[Task]:
    tasks = []
    for path in [folder] if folder.is_file() else sorted(folder.glob("*.npz")):
        try:
            tasks.append(_read(path))
        except (OSError, LookupError, ValueError, zipfile.BadZipFile) as error:
            raise SystemExit(f"{path} is not a task ({error}).\n{__doc__}") from error
    if not tasks:
        raise SystemExit(f"{folder} holds no .npz file.\n{__doc__}")
    return tasks


def _read(path: Path) -> Task:
    with np.load(path) as file:
        space, names = json.loads(str(file["space"])), file["config_names"].tolist()
        configs, losses = file["configs"].astype(float), file["val_loss"].astype(float)
    axes, columns = [], []
    for name, values in zip(names, configs.T, strict=True):
        low, high, scale = (space[name][key] for key in ("low", "high", "scale"))
        if scale not in ("linear", "log", "log(1-x)"):
            raise ValueError(f"{name} has the unknown scale '{scale}'")
        if scale == "log(1-x)":
            low, high, values = 1 - high, 1 - low, 1 - values
        axes.append(Axis(name, low, high, scale != "linear", space[name]["type"] == "int"))
        columns.append(axes[-1].scaled(np.clip(values, low, high)))
    curves = losses[:, 1:] if losses.ndim == 2 else losses[:, None]
    return Task(
        path.stem, axes, np.stack(columns, 1), np.where(np.isfinite(curves), curves, np.inf)
    )
