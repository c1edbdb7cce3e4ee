"""Checks that a `Trainable` gives the same result fresh, reused and paused."""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._base.nested import flatten, within
from ..._study.trial_files import Checkpoint
from ..._trainable.fast import precision, step_options
from ..._trainable.readers.state_file import FrozenState
from ..._trainable.trainable import Trainable
from ..._trainable.user_code import find_trainable
from . import snapshot

_SEED = 1
_FIXES = {
    "run twice": "Draw from the global random generators or from `seed`, or raise `tolerance`.",
    "resumed from a checkpoint": "`state_dict` must hold all that a step depends on, such as the "
    "optimiser, the scheduler and the place in the data, and `pictures` must change none of it.",
    "run after another trial": "`reset` must undo all that a trial changes, and apply every "
    "parameter in `resettable`.",
}


def check_trainable(
    trainable: type[Trainable] | str,
    params: Mapping[str, Any] | None = None,
    *,
    other: Mapping[str, Any] | None = None,
    steps: int = 4,
    device: str = "cpu",
    tolerance: float = 0.0,
) -> None:
    """Raise `AssertionError` unless a short trial is the same fresh, resumed and reused.

    A study relies on this, since it pauses trials and runs many on one instance. The trial's
    losses, metrics and final `state_dict` are compared, and the error names the first that differs.

    `trainable` is a class, a registered name or `file.py:Class`. `other` holds resettable
    parameters that differ in the trial that runs before the reused one. `tolerance` is the relative
    difference allowed, for a GPU, whose sums vary from run to run.

        raysearch.check_trainable(Line, other={"schedule": {"base_lr": 0.3}})
    """
    kind = find_trainable(trainable) if isinstance(trainable, str) else trainable
    if steps < 2:
        raise ValueError(
            f"steps is {steps}, but a pause needs a step on each side. Give 2 or more."
        )
    if fixed := [name for name in flatten(other or {}) if not within(name, kind.resettable)]:
        raise ValueError(f"`other` changes {fixed[0]}, which is not in `resettable`. Leave it out.")
    own, others = (kind.Params.model_validate({**(params or {}), **x}) for x in ({}, other or {}))
    new = partial(snapshot.set_up, kind, device=torch.device(device), steps=steps)
    with tempfile.TemporaryDirectory() as folder, step_options.applied(step_options.StepOptions()):
        checkpoint = Checkpoint(Path(folder, "weights"), Path(folder, "resume"))
        expected = _trial(new(own), own, save_to=checkpoint)
        second = new(others)
        _trial(second, others, seed=_SEED + 1)
        for situation, trial in (
            ("run after another trial", partial(_trial, second, own)),
            ("resumed from a checkpoint", lambda: _trial(new(own), own, resume_from=checkpoint)),
        ):
            if name := _first_difference(trial(), expected, tolerance):
                again = _trial(new(own), own, save_to=checkpoint)
                if unsteady := _first_difference(again, expected, tolerance):
                    situation, name = "run twice", unsteady
                elif _first_difference(_trial(new(own), own), expected, tolerance):
                    situation = "resumed from a checkpoint"  # by `pictures` or `state_dict`
                raise AssertionError(
                    f"{kind.__name__} gives another result when a trial is {situation}: {name} "
                    f"differs. {_FIXES[situation]}"
                )


def _trial(
    trainable: Trainable,
    params: Any,
    seed: int = _SEED,
    save_to: Checkpoint | None = None,
    resume_from: Checkpoint | None = None,
) -> dict[str, Any]:
    """Run a trial with a report half way, and return all that it gives after that, by name."""
    precision.begin_trial(trainable, partial(snapshot.restart, trainable, params, seed))
    half = trainable.steps // 2
    if resume_from:
        snapshot.restore(trainable, resume_from)
    else:
        for step in range(half):
            trainable.step(step)
        trainable.evaluate()
    if save_to:
        snapshot.draw_pictures(trainable)
        snapshot.Snapshot(trainable).save(save_to)
    results = {
        f"step({step})": _copy(trainable.step(step)) for step in range(half, trainable.steps)
    }
    results["evaluate()"] = _copy(trainable.evaluate())
    results["state_dict()"] = _copy(trainable.state_dict())
    return flatten(results)


def _copy(values: Any) -> Any:
    """Copy values to the CPU, as nested dicts with text for keys."""

    def as_dicts(node: Any) -> Any:
        if isinstance(node, Mapping | list | tuple):
            items = node.items() if isinstance(node, Mapping) else enumerate(node)
            return {str(key): as_dicts(item) for key, item in items}
        return node

    return as_dicts(FrozenState(values).thaw())


def _first_difference(found: dict[str, Any], expected: dict[str, Any], share: float) -> str | None:
    for name in expected | found:
        if (
            name not in found
            or name not in expected
            or not _near(found[name], expected[name], share)
        ):
            return name
    return None


def _near(found: Any, expected: Any, share: float) -> bool:
    if not isinstance(expected, torch.Tensor | np.ndarray | np.generic | float):
        return bool(found == expected)
    ours, right = (
        torch.as_tensor(np.asarray(x) if isinstance(x, float) else x) for x in (found, expected)
    )
    if ours.shape != right.shape:
        return False
    if not right.is_floating_point():
        return torch.equal(ours, right)
    # So that NaN equals NaN, and each infinity itself.
    ours, right = (x.double().nan_to_num(1e30, 2e30, -2e30) for x in (ours, right))
    return bool((ours - right).norm() <= share * right.norm())
