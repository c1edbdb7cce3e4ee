"""Imposes a schedule on a program's torch optimisers. `_worker/program/imposed.py` sets it up."""

from __future__ import annotations

import functools
import importlib.util
import sys
import weakref
from collections.abc import Callable
from typing import Any

_POSITION = "raysearch_updates"
"""A key of each parameter group, so that the program's own checkpoint holds the count."""


class Imposer:
    """Counts updates and sets rates. Optimisers that step in turn share one update."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given
        self.updates = given["start"]
        self._built: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self._stepped: weakref.WeakSet[Any] = weakref.WeakSet()
        self._reference: float | None = None
        self._rate: Callable[[int], float] | None = None
        if given["schedule"]:
            self._rate = _load_schedule(given["policies"], **given["schedule"])

    def built(self, optimizer: Any) -> None:
        """Take an optimiser that has got a new parameter group."""
        if optimizer not in self._built:
            self._stepped.add(optimizer)  # so that its first step begins an update
        built = self._built.setdefault(optimizer, [])
        for group in optimizer.param_groups[len(built) :]:
            rate = group.get("initial_lr", group.get("lr"))
            built.append(None if rate is None else float(rate))

    def loaded(self, optimizer: Any) -> None:
        """Take an optimiser that has got a saved state."""
        self.built(optimizer)
        if self._given["resumes"] and self._reference is None:
            self.updates = optimizer.param_groups[0].get(_POSITION, self.updates)

    def before_step(self, optimizer: Any, args: Any, options: Any) -> tuple[Any, Any]:
        """Set the rates, and return the arguments with which to make the step."""
        self._begin_update(optimizer)
        if args and callable(args[0]):
            args = (self._then_rates(args[0], optimizer), *args[1:])
        elif callable(options.get("closure")):
            options["closure"] = self._then_rates(options["closure"], optimizer)
        return args, options

    def _then_rates(self, closure: Callable[[], Any], optimizer: Any) -> Callable[[], Any]:
        """Lightning runs the training step as the closure, and that may set rates of its own."""

        @functools.wraps(closure, updated=())
        def call() -> Any:
            loss = closure()
            self._set_rates(optimizer)
            return loss

        return call

    def _begin_update(self, optimizer: Any) -> None:
        self.built(optimizer)
        if self._reference is None:
            rates = (rate for built in self._built.values() for rate in built)
            self._reference = next(filter(None, rates), 0.0)
        if optimizer in self._stepped:
            self._stepped.clear()
            self.updates += 1
        self._stepped.add(optimizer)
        self._set_rates(optimizer)

    def _set_rates(self, optimizer: Any) -> None:
        if not self._rate:
            return
        rate = self._rate(self.updates - 1)
        for group, ratio in zip(optimizer.param_groups, self._ratios(optimizer)):
            group[_POSITION] = self.updates
            if hasattr(group.get("lr"), "fill_"):  # a tensor, which a captured graph may read
                group["lr"].fill_(rate * ratio)
            elif group.get("lr") is not None:
                group["lr"] = rate * ratio

    def _ratios(self, optimizer: Any) -> list[float]:
        built, groups = self._built[optimizer], optimizer.param_groups
        ratios = [(rate or 0.0) / self._reference if self._reference else 1.0 for rate in built]
        multipliers = self._given["multipliers"] or [1.0] * len(groups)
        if len(multipliers) != len(groups):
            raise ValueError(
                f"schedule.multipliers has {len(multipliers)} entries, and this optimiser has "
                f"{len(groups)} parameter groups. Give one for each group."
            )
        # Layer-wise decay, as in timm and MAE, leaves it to the scheduler to apply `lr_scale`.
        alike = len(set(built)) == 1
        return [
            ratio * multiplier * (group.get("lr_scale", 1.0) if alike else 1.0)
            for ratio, multiplier, group in zip(ratios, multipliers, groups)
        ]


def _load_schedule(file: str, policy: str, base_lr: float, shape: Any) -> Callable[[int], float]:
    spec: Any = importlib.util.spec_from_file_location("_raysearch_policies", file)
    policies = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(policies)
    lengths = policies.Shape(**shape)
    return lambda update: base_lr * policies.factor(policy, update, lengths)
