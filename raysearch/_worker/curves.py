"""Gathers training losses and the learning rates that optimisers really apply."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer


class Diverged(Exception):
    """A loss or the metric is no longer a finite number."""


class Curves:
    """The training losses and the learning rates of a class's trial, since its last report."""

    def __init__(self) -> None:
        self.points: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._rates: dict[str, Any] = {}
        self._owners: dict[str, Optimizer] = {}

    def state(self) -> list[dict[str, Any]]:
        return [dict(part) for part in (self.points, self._sums, self._counts, self._rates)]

    def load(self, state: list[dict[str, Any]]) -> None:
        parts: tuple[Any, ...] = (self.points, self._sums, self._counts, self._rates)
        for part, saved in zip(parts, state, strict=True):
            part.update(saved)

    def watch(self, optimizer: Optimizer, *_: Any) -> None:
        """A hook that runs before every update, so it sees what no log can fake."""
        groups = [group for group in optimizer.param_groups if group["params"]]
        for index, group in enumerate(groups):
            name = f"lr/{group.get('name', index)}" if len(groups) > 1 or "name" in group else "lr"
            while self._owners.setdefault(name, optimizer) is not optimizer:
                name += "_2"
            rate = group.get("lr")
            if rate is not None:
                self._rates[name] = rate.clone() if torch.is_tensor(rate) else rate

    def add(self, values: Mapping[str, Any] | None) -> None:
        """Tensors are summed where they are: reading one would make a GPU wait."""
        if not isinstance(values, Mapping | None):
            raise TypeError(f"step() must return a dict or None, not a {type(values).__name__}.")
        for name, value in (values or {}).items():
            mean = value.detach().float().mean() if torch.is_tensor(value) else value
            self._sums[name] = self._sums[name] + mean  # a loaded sum is on the CPU
            self._counts[name] += 1

    def log_rates(self, step: int) -> None:
        for name, rate in self._rates.items():
            self.points[name].append((step, float(rate)))

    def log_losses(self, step: int) -> None:
        for name, total in self._sums.items():
            mean = float(total) / self._counts[name]
            if "loss" in name.lower() and not math.isfinite(mean):
                raise Diverged(f"{name} became {mean} by step {step}")
            self.points[f"train/{name}"].append((step, mean))
        self._sums.clear()
        self._counts.clear()
