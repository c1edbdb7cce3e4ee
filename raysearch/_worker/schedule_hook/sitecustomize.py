"""Imposes a schedule on the torch optimisers of a program, whose Python imports this at its start.

That may be any Python from 3.7 on, so this file imports the standard library alone. `imposed.py`
puts it on the program's path, and reads the log that it writes.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import struct
import sys
import time
import weakref
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any

RECORD = struct.Struct("<dqd")
"""An entry of the log: the time, the updates made so far, and the last one's rate."""

_POSITION = "raysearch_updates"
"""A key of each parameter group, so that the program's own checkpoint holds the count."""


class Imposer:
    """Counts updates and sets rates. Optimisers that step in turn share one update."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given
        self._update = given["start"]
        self._built: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self._stepped: weakref.WeakSet[Any] = weakref.WeakSet()
        self._stepping: weakref.WeakSet[Any] = weakref.WeakSet()
        self._reference: float | None = None
        self._log = os.open(given["log"], os.O_WRONLY | os.O_APPEND)
        self._rate: Callable[[int], float] | None = None
        if given["schedule"]:
            self._rate = _load_schedule(given["policies"], **given["schedule"])

    def patch(self, base: Any) -> None:
        """Makes every optimiser, of any subclass of `base`, pass through this object."""
        init, set_state, add_group = base.__init__, base.__setstate__, base.add_param_group

        @functools.wraps(init)
        def __init__(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            self._wrap_step(type(optimizer))
            init(optimizer, *args, **kwargs)

        @functools.wraps(set_state)
        def __setstate__(optimizer: Any, state: Any) -> None:
            """Runs for `load_state_dict`, and for an optimiser that was pickled whole."""
            self._wrap_step(type(optimizer))
            set_state(optimizer, state)
            self._note_built(optimizer)
            if self._given["resumes"] and self._reference is None:
                self._update = optimizer.param_groups[0].get(_POSITION, self._update)

        @functools.wraps(add_group)
        def add_param_group(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            add_group(optimizer, *args, **kwargs)
            self._note_built(optimizer)

        base.__init__, base.__setstate__ = __init__, __setstate__
        base.add_param_group = add_param_group

    def _note_built(self, optimizer: Any) -> None:
        if optimizer not in self._built:
            self._stepped.add(optimizer)  # so that its first step begins an update
        built = self._built.setdefault(optimizer, [])
        for group in optimizer.param_groups[len(built) :]:
            rate = group.get("initial_lr", group.get("lr"))
            built.append(None if rate is None else float(rate))

    def _wrap_step(self, kind: Any) -> None:
        step = kind.step
        if getattr(step, "_imposed", False):
            return

        @functools.wraps(step)
        def imposed(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if optimizer in self._stepping or optimizer not in self._built:
                return step(optimizer, *args, **kwargs)
            self._begin_update(optimizer)
            if args and callable(args[0]):
                args = (self._then_rates(args[0], optimizer), *args[1:])
            elif callable(kwargs.get("closure")):
                kwargs["closure"] = self._then_rates(kwargs["closure"], optimizer)
            self._stepping.add(optimizer)
            try:
                return step(optimizer, *args, **kwargs)
            finally:
                self._stepping.discard(optimizer)

        imposed._imposed = True  # type: ignore[attr-defined]
        kind.step = imposed

    def _then_rates(self, closure: Callable[[], Any], optimizer: Any) -> Callable[[], Any]:
        """Lightning runs the training step as the closure, and that may set rates of its own."""

        @functools.wraps(closure, updated=())
        def call() -> Any:
            loss = closure()
            self._set_rates(optimizer)
            return loss

        return call

    def _begin_update(self, optimizer: Any) -> None:
        self._note_built(optimizer)
        if self._reference is None:
            rates = (rate for built in self._built.values() for rate in built)
            self._reference = next(filter(None, rates), 0.0)
        if optimizer in self._stepped:
            self._stepped.clear()
            self._update += 1
            rate = self._rate(self._update - 1) if self._rate else 0.0
            if os.environ.get("RANK", "0") == "0":
                os.write(self._log, RECORD.pack(time.time(), self._update, rate))
        self._stepped.add(optimizer)
        self._set_rates(optimizer)

    def _set_rates(self, optimizer: Any) -> None:
        if not self._rate:
            return
        rate = self._rate(self._update - 1)
        for group, ratio in zip(optimizer.param_groups, self._ratios(optimizer)):  # noqa: B905
            group[_POSITION] = self._update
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
            for ratio, multiplier, group in zip(ratios, multipliers, groups)  # noqa: B905
        ]


class _AfterImport:
    """Patches torch's optimisers when the program imports them, so that others start as fast."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == "torch.optim.optimizer" else None
        if spec:
            run = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                run(module)
                Imposer(json.loads(os.environ["RAYSEARCH_SCHEDULE"])).patch(module.Optimizer)

            spec.loader.exec_module = exec_module
        return spec


def _load_schedule(file: str, policy: str, base_lr: float, shape: Any) -> Callable[[int], float]:
    policies = _run(importlib.util.spec_from_file_location("_raysearch_policies", file))
    lengths = policies.Shape(**shape)
    return lambda update: base_lr * policies.factor(policy, update, lengths)


def _run(spec: Any) -> Any:
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _run_next_sitecustomize() -> None:
    """Python imports only the first module of this name, so this one runs the one that it hides."""
    later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]  # noqa: PTH120
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec:
        _run(spec)


if __name__ == "sitecustomize":
    if "RAYSEARCH_SCHEDULE" in os.environ:
        sys.meta_path.insert(0, _AfterImport())
    _run_next_sitecustomize()
