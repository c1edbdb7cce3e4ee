"""Imposes a schedule on a program's torch optimisers. `_worker/program/imposed.py` sets it up."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from .ratios import FROZEN, RATIO, Ratios

_POSITION = "raysearch_updates"
"""A key of each parameter group, so that the program's own checkpoint holds the count."""


class Imposer:
    """Counts updates and sets rates. Groups that step in turn share one update."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given, self._ratios = given, Ratios()
        self.updates = given["start"]
        self._stepped: set[int] = set()
        """The identities of the groups whose next step begins a new update."""
        self._has_begun = False
        self._imposed: float | None = None
        self._rate: Callable[[int], float] | None = None
        if given["schedule"]:
            self._rate = _load_schedule(given["policies"], **given["schedule"])

    def built(self, optimizer: Any, inherits_rate: bool) -> None:
        """Take an optimiser that has got a new parameter group."""
        self._ratios.add(optimizer, inherits_rate)
        self._stepped.add(id(optimizer.param_groups[-1]))

    def loaded(self, optimizer: Any) -> None:
        """Take an optimiser that has got a saved state."""
        groups = self._ratios.groups_of(optimizer)
        self._stepped.update(map(id, groups))
        if self._given["resumes"] and not self._has_begun:
            self.updates = groups[0].get(_POSITION, self.updates)

    def before_step(self, optimizer: Any, args: Any, options: Any) -> tuple[Any, Any]:
        """Set the rates, and return the arguments with which to make the step."""
        self._begin_step(optimizer)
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

    def _begin_step(self, optimizer: Any) -> None:
        groups = self._ratios.groups_of(optimizer)
        if any(group.get(RATIO, 0) == 0 for group in groups) or not self._has_begun:
            self._ratios.read(self._imposed)
        if all(group[RATIO] is None for group in groups):
            return  # as Adafactor can, it finds its own rates
        stepping = {id(group) for group in optimizer.param_groups}
        if not (self._has_begun and self._stepped.isdisjoint(stepping)):
            self._has_begun = True
            self._stepped.clear()
            self.updates += 1
            self._ratios.note_frozen()
        self._stepped |= stepping
        self._set_rates(optimizer)

    def _set_rates(self, optimizer: Any) -> None:
        if not self._rate or not self._has_begun:
            return
        self._imposed = self._rate(self.updates - 1)
        groups = self._ratios.groups_of(optimizer)
        multipliers = self._given["multipliers"] or [1.0] * len(groups)
        if len(multipliers) != len(groups):
            raise ValueError(
                f"schedule.multipliers has {len(multipliers)} entries, and this optimiser has "
                f"{len(groups)} parameter groups. Give one for each group."
            )
        for group, multiplier in zip(groups, multipliers):
            group[_POSITION] = self.updates
            if group.get(RATIO) is None:
                continue
            rate = 0.0 if group.get(FROZEN) else self._imposed * group[RATIO] * multiplier
            if hasattr(group["lr"], "fill_"):  # a tensor, which a captured graph may read
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate


def _load_schedule(file: str, policy: str, base_lr: float, shape: Any) -> Callable[[int], float]:
    spec: Any = importlib.util.spec_from_file_location("_raysearch_policies", file)
    policies = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(policies)
    lengths = policies.Shape(**shape)
    return lambda update: base_lr * policies.factor(policy, update, lengths)
