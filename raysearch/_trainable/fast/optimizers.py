"""Fits optimisers to a device, and lets their learning rates change under a CUDA graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

_FUSABLE = (SGD, Adam, AdamW)  # not their subclasses, whose own code may expect otherwise


def prepare(optimizer: Optimizer, device: torch.device, for_graphs: bool) -> None:
    """Set an optimiser up for this device. A checkpoint holds the settings of another."""
    for group in optimizer.param_groups:
        if type(optimizer) in _FUSABLE:  # an empty group too, or Adam refuses the capture
            switches = group.keys() & {"fused", "foreach", "capturable"}
            group |= {key: optimizer.defaults.get(key) for key in switches}
            if for_graphs and _can_fuse(group, device):
                fused = {"fused": True, "foreach": None, "capturable": device.type == "cuda"}
                group |= {key: fused[key] for key in switches}
        counts_there = group.get("fused") or group.get("capturable")
        for weight in group["params"]:
            for key, value in (state := optimizer.state.get(weight, {})).items():
                if key == "step" and (counts_there or type(optimizer) in _FUSABLE):
                    place = weight.device if counts_there else "cpu"
                    state[key] = torch.as_tensor(value).to(place, torch.float32)
                elif torch.is_tensor(value) and value.shape == weight.shape:
                    state[key] = _laid_out_as(weight, value)


def fit_to_gradients(device: torch.device, optimizer: Optimizer, *_: Any) -> None:
    """A hook before an update, for the gradients that only an unfused one would take."""
    for group in optimizer.param_groups if type(optimizer) in _FUSABLE else ():
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if type(optimizer) is SGD and not optimizer.defaults.get("fused"):
            # Fused SGD makes momentum for all weights or none, so not for one that joins later.
            has_momentum = {"momentum_buffer" in optimizer.state.get(w, ()) for w in weights}
            is_dense = not any(weight.grad.is_sparse for weight in weights)
            group["fused"] = is_dense and len(has_momentum) < 2 and _can_fuse(group, device)
        for weight in weights if group["fused"] else ():
            weight.grad = _laid_out_as(weight, weight.grad)


def _can_fuse(group: dict[str, Any], device: torch.device) -> bool:
    return not group.get("differentiable") and all(
        weight.is_floating_point() and weight.device == device for weight in group["params"]
    )


def _laid_out_as(weight: Tensor, value: Tensor) -> Tensor:
    """A fused optimiser pairs values by their place in memory."""
    if value.layout != torch.strided or value.ndim < 2 or value.stride() == weight.stride():
        return value
    return torch.empty_like(weight, dtype=value.dtype).copy_(value)


@dataclass
class _Rate:
    """A parameter group with the tensor that holds its learning rate."""

    group: dict[str, Any]
    tensor: Tensor
    holds: float | None = None


class DeviceRates:
    """Keeps the rates of fused optimisers in device tensors, which a graph reads at each replay.

    A group holds its tensor only during the update. Outside it the rate is a plain number, so any
    scheduler may read, keep or replace it.
    """

    def __init__(self, optimizers: Sequence[Optimizer], device: torch.device) -> None:
        fused = [optimizer for optimizer in optimizers if type(optimizer) in _FUSABLE]
        groups = [group for optimizer in fused for group in optimizer.param_groups]
        self._rates = [_Rate(group, torch.zeros((), device=device)) for group in groups]
        self.edited = False
        """Whether an update has changed a rate in place, which a replay would not show."""

    @contextmanager
    def applied(self) -> Iterator[None]:
        given = [rate.group["lr"] for rate in self._rates]
        for rate, value in zip(self._rates, given, strict=True):
            if isinstance(value, Tensor):
                rate.tensor.copy_(value.reshape(()))
                rate.holds = None
            elif value != rate.holds:
                rate.tensor.fill_(value)
                rate.holds = value
            rate.group["lr"] = rate.tensor
        versions = [rate.tensor._version for rate in self._rates]
        try:
            yield
        finally:
            for rate, value, version in zip(self._rates, given, versions, strict=True):
                edited = rate.tensor._version != version
                self.edited = self.edited or edited
                if rate.group["lr"] is rate.tensor:
                    rate.group["lr"] = float(rate.tensor) if edited else value
