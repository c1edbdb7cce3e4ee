"""Keeps torch's optimisers from changing any weight, and seeds the global random generators.

It serves the experiment that asks whether a metric holds a loss weight. It is set up after the
observer's patches and so lies beneath them: a suspended step still counts as an update.
"""

from __future__ import annotations

import functools
import os
import sys
import weakref
from typing import Any

from ..patches.imports import after_import

NOTES = "RAYSEARCH_SUSPEND_UPDATES"
"""The variable that turns it on. It names a file, where each optimiser's weights are noted."""
KERAS = "keras"
"""The line which says that the code has loaded Keras, whose compiled updates we cannot suspend."""

_noted: weakref.WeakSet[Any] = weakref.WeakSet()


def suspend_updates() -> None:
    import random

    random.seed(0)
    after_import("numpy.random", lambda module: module.seed(0))
    after_import("torch", _patch_torch)
    for name in ("keras", "tf_keras"):
        after_import(name, lambda module: _note(KERAS))


def _patch_torch(torch: Any) -> None:
    torch.manual_seed(0)
    for name in ("__init__", "__setstate__"):
        setattr(torch.optim.Optimizer, name, _suspending(getattr(torch.optim.Optimizer, name)))


def _suspending(method: Any) -> Any:
    """Each kind of optimiser has a `step` of its own, which is replaced when one is first made."""

    @functools.wraps(method)
    def call(optimizer: Any, *args: Any, **options: Any) -> Any:
        kind: Any = type(optimizer)
        if "_raysearch_suspended" not in vars(kind):
            kind.step, kind._raysearch_suspended = _step, True
        return method(optimizer, *args, **options)

    return call


def _step(optimizer: Any, closure: Any = None, *args: Any, **options: Any) -> Any:
    """The closure still runs, since Lightning's is the whole training step."""
    if optimizer not in _noted:
        _noted.add(optimizer)
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        _note(repr(sum(float(weight.detach().abs().float().sum()) for weight in weights)))
    if not callable(closure):
        return None
    with sys.modules["torch"].enable_grad():
        return closure()


def _note(line: str) -> None:
    with open(os.environ[NOTES], "a", encoding="utf-8") as file:
        file.write(line + "\n")
