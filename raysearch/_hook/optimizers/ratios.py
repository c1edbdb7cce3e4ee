"""Reads from a program's optimisers how the rates of their groups are meant to stand to each other.

A ratio is a group's rate over the program's main rate, with its own schedule taken out. It is read
at the first update, since programs set rates between building an optimiser and using it.
"""

from __future__ import annotations

import inspect
import math
import weakref
from typing import Any

from ..stream import number

RATIO, FROZEN = "raysearch_ratio", "raysearch_frozen"
"""Keys of each group, so that the program's own checkpoint holds them.

The ratio is None if the optimiser finds its own rate, and 0 until the program gives the group one.
"""


class _Group:
    """A parameter group, with the rate that it was built with."""

    def __init__(self, keys: dict[str, Any], is_main: bool = False) -> None:
        self.keys, self.built, self.is_main = keys, _rate(keys), is_main

    @property
    def start(self) -> float:
        """The rate that the program's own scheduler scales."""
        return float(self.keys.get("max_lr", self.keys.get("initial_lr", self.built)) or 0)


class Ratios:
    """The groups of all optimisers of one process."""

    def __init__(self) -> None:
        self._groups: weakref.WeakKeyDictionary[Any, list[_Group]] = weakref.WeakKeyDictionary()
        self._main_rate: float | None = None

    def add(self, optimizer: Any, inherits_rate: bool) -> None:
        """Take an optimiser's newest group. MMEngine's first group need not have the main rate."""
        keys = optimizer.param_groups[-1]
        usual = inspect.signature(type(optimizer).__init__).parameters.get("lr")
        given = _rate(getattr(optimizer, "defaults", {}))
        has_given = given == _rate(keys) and not (usual and usual.default == given)
        earlier = self._groups.get(optimizer, [])[: len(optimizer.param_groups) - 1]
        self._groups[optimizer] = [*earlier, _Group(keys, inherits_rate or has_given)]

    def groups_of(self, optimizer: Any) -> list[dict[str, Any]]:
        """Return all its groups, though DeepSpeed's ZeRO shows it only one at a time."""
        known, now = self._groups.get(optimizer, []), optimizer.param_groups
        if not {*map(id, now)} <= {id(group.keys) for group in known}:
            if len(known) != len(now):
                known = self._groups[optimizer] = [*map(_Group, now)]
            for group, keys in zip(known, now):  # a state was loaded, which makes new dicts
                group.keys = keys
        return [group.keys for group in known]

    def read(self, imposed: float | None) -> None:
        """Give a ratio to each group that lacks one. `imposed` is the rate that was last set."""
        everyone = [groups for groups in self._groups.values() if groups]
        first = everyone[0] if everyone else []
        main = min(first, key=lambda group: (not group.start, not group.is_main), default=None)
        is_first_update = self._main_rate is None
        if is_first_update:
            starts = (group.start for groups in everyone for group in groups)
            self._main_rate = (main and main.start) or next(filter(None, starts), 0.0)
        is_warming_up = bool(main and is_first_update and _rate(main.keys) != main.start)
        for groups in everyone:
            if not any(RATIO in group.keys for group in groups):
                follows_hand = groups is not first and not is_warming_up
                self._read_all(groups, follows_hand)
            for group in groups:
                if group.keys.get(RATIO, 0) == 0:
                    self._read_late(group, imposed)

    def note_frozen(self) -> None:
        """A group at 0 stays there while others train. Only a schedule sets all to 0."""
        groups = [group.keys for groups in self._groups.values() for group in groups]
        groups = [keys for keys in groups if keys.get(RATIO) and not _is_on_gpu(keys["lr"])]
        if any(keys["lr"] for keys in groups):
            for keys in groups:
                keys[FROZEN] = not keys["lr"]

    def _read_all(self, groups: list[_Group], follows_hand: bool) -> None:
        """With `follows_hand`, a change to all rates that no scheduler has made is a ratio too."""
        rates = [_rate(group.keys) for group in groups]
        # Layer-wise decay, as in timm and MAE, leaves it to the scheduler to apply `lr_scale`.
        alike = len({group.start for group in groups}) == 1
        starts = [g.start * (g.keys.get("lr_scale", 1.0) if alike else 1.0) for g in groups]
        is_scheduled = any("initial_lr" in g.keys or "lr_scale" in g.keys for g in groups)
        anchor = min(
            range(len(groups)), key=lambda i: (not (rates[i] and starts[i]), not groups[i].is_main)
        )
        scale = starts[anchor] / (rates[anchor] or math.inf) or 1.0
        if follows_hand and not is_scheduled:
            scale = 1.0
        has_common_floor = is_scheduled and len(set(rates)) == 1
        for group, rate, start in zip(groups, rates, starts):
            if rate is None:
                group.keys[RATIO] = None
            elif not self._main_rate:
                group.keys[RATIO] = group.keys.get("lr_scale", 1.0)
            else:
                own = rate * scale if rate and not has_common_floor else start
                group.keys[RATIO] = own / self._main_rate

    def _read_late(self, group: _Group, imposed: float | None) -> None:
        """Take a group that was added or unfrozen during the training."""
        rate = _rate(group.keys)
        if not rate:
            group.keys[RATIO] = rate
        elif imposed and not _is_round(rate) and _is_round(rate / imposed, imposed / rate):
            group.keys[RATIO] = rate / imposed  # it was worked out from another group's rate
        else:
            group.keys[RATIO] = rate / self._main_rate if self._main_rate else 1.0


def _rate(keys: dict[str, Any]) -> float | None:
    return number(keys.get("lr"))


def _is_on_gpu(rate: Any) -> bool:
    """Reading such a rate at each update would cost a wait."""
    return hasattr(rate, "device") and getattr(rate.device, "type", "cpu") != "cpu"


def _is_round(*values: float) -> bool:
    """Say whether one of them has so few digits that a person must have written it."""
    return any(math.isclose(value, float(f"{value:.3g}"), rel_tol=1e-12) for value in values)
