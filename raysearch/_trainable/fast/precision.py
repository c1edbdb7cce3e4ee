"""Decides, once for each architecture of a study, whether it may run compiled and in bfloat16."""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from ..._base.errors import brief
from ..trainable import Trainable
from . import parallel, step_options
from .tuned_network import COMPILED

TUNED, UNCOMPILED, FLOAT32 = "tuned", "uncompiled", "float32"
"""A trial's `precision`: all that the device allows, that without compiling, or none of it."""

FAR_OFF = 0.5
"""The relative error, beyond a gradient's own sensitivity, from which it is taken for a fault."""

_BFLOAT16, _TRITON = (8, 0), (7, 0)


def begin_trial(trainable: Trainable, restart: Callable[[], None]) -> None:
    """Call `restart`, which seeds and resets the trainable, and decide the precision if it is open.

    To decide, the first step is made in each precision and the gradients are compared. The trial is
    restarted after each, so its result does not depend on whether it was the one that decided.
    """
    options = step_options.current()
    options.networks.clear()
    restart()
    key = f"precision {zlib.crc32(repr(options.networks).encode()):08x}"
    if options.networks and key not in options.decided:
        if choice := parallel.from_first(_choose(trainable, restart)):
            options.decided[key] = choice
        restart()
    options.precision = options.decided.get(key, TUNED)


def gradient_error(trainable: Trainable, restart: Callable[[], None], precision: str) -> float:
    """Measure the first gradient's relative error against float32, beyond its own sensitivity."""
    return _error(trainable, restart, precision, _gradients(trainable, restart, FLOAT32))


def abilities(device: torch.device, bfloat16_on_cpu: bool) -> tuple[bool, bool]:
    """Tell whether a device computes in bfloat16, and whether torch can compile for it."""
    if device.type != "cuda":
        return bfloat16_on_cpu and _cpu_has_bfloat16(), True
    version = torch.cuda.get_device_capability(device)
    if version < _BFLOAT16:
        tail = "" if version >= _TRITON else ", and is not compiled"
        name = torch.cuda.get_device_name(device)
        step_options.current().notify(f"{name} has no bfloat16: the step is in float32{tail}.")
    return version >= _BFLOAT16, version >= _TRITON


@torch.no_grad()
def round_weights(weights: Iterable[Tensor]) -> None:
    """Round the weights that train, which the next `reset` replaces, to bfloat16."""
    for weight in weights:
        if weight.requires_grad and weight.is_floating_point():
            weight.copy_(weight.bfloat16())


def _choose(trainable: Trainable, restart: Callable[[], None]) -> str | None:
    """Return the fastest precision that is right, or None if this trial cannot tell."""
    options = step_options.current()
    try:
        reference = _gradients(trainable, restart, FLOAT32)
    except torch.OutOfMemoryError:
        options.notify("The tuned gradient is unchecked: a float32 step does not fit the GPU.")
        return TUNED
    if not any(map(torch.any, reference)) or not all(g.isfinite().all() for g in reference):
        return None
    fault = None
    for precision in (TUNED, UNCOMPILED) if COMPILED in options.tunings else (TUNED,):
        try:
            error = _error(trainable, restart, precision, reference)
        except torch.OutOfMemoryError:
            raise
        except Exception as failure:  # such as an operation that has no bfloat16 kernel
            fault = f"failed ({brief(failure)})"
            continue
        if error < FAR_OFF:
            break
        fault = f"had a gradient {error:.0%} away from that of float32"
    else:
        precision = FLOAT32
    if fault:
        how = "in plain float32" if precision == FLOAT32 else "uncompiled"
        options.notify(f"This architecture runs {how}, since its first tuned step {fault}.")
    return precision


def _error(
    trainable: Trainable, restart: Callable[[], None], precision: str, reference: list[Tensor]
) -> float:
    errors = _relative(_gradients(trainable, restart, precision), reference)
    if max(errors) >= FAR_OFF / 10:  # else it passes anyway
        # Dropout draws other masks in another precision, and the gradient of a deep, untrained
        # network turns at the least rounding: a ResNet-50's by 100%. Neither is a fault.
        by_chance = _relative(_gradients(trainable, restart, FLOAT32, perturbed=True), reference)
        errors = [max(0, error - chance) for error, chance in zip(errors, by_chance, strict=True)]
    return max(errors)


def _gradients(
    trainable: Trainable, restart: Callable[[], None], precision: str, perturbed: bool = False
) -> list[Tensor]:
    """Make a trial's first step, and return the gradient of each update within it.

    An optimiser that has yet to step, as when gradients add up over steps, gives what it holds.
    """
    gradients: list[Tensor] = []
    stepped: dict[Optimizer, bool] = {}

    def keep(optimizer: Optimizer, *_: Any) -> None:
        stepped[optimizer] = True
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        if found := [w.grad.to_dense().flatten().cpu() for w in weights if w.grad is not None]:
            gradients.append(torch.cat(found))

    def note(optimizer: Optimizer) -> None:
        stepped.setdefault(optimizer, False)

    options = replace(step_options.current(), precision=precision, on_update=note)
    with step_options.applied(replace(options, comparing=True, perturbed=perturbed)):
        restart()
        with register_optimizer_step_post_hook(keep):
            trainable.step(0)
    for optimizer in [each for each, has_stepped in stepped.items() if not has_stepped]:
        keep(optimizer)
    return gradients


def _relative(gradients: list[Tensor], reference: list[Tensor]) -> list[float]:
    if [g.shape for g in gradients] != [g.shape for g in reference]:
        return [math.inf] * len(reference)
    pairs = zip(gradients, reference, strict=True)
    errors = [(ours - right).norm() / right.norm().clamp_min(1e-30) for ours, right in pairs]
    return [float(error.nan_to_num(math.inf, math.inf)) for error in errors] or [0.0]


def _cpu_has_bfloat16() -> bool:
    features: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
