"""Fits optimisers to a device, and lets their learning rates change under a CUDA graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, Optimizer


def prepare(optimizer: Optimizer, device: torch.device, for_graphs: bool) -> None:
    """Set an optimiser up for this device. A checkpoint holds the settings of another."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, Adam | SGD):  # an empty group too, or Adam refuses the capture
            if for_graphs:
                group |= {"fused": True, "foreach": None}
            if "capturable" in group:
                group["capturable"] = for_graphs and device.type == "cuda"
        for weight in group["params"]:
            for key, value in (state := optimizer.state.get(weight, {})).items():
                if key == "step" and group.get("fused"):
                    state[key] = torch.as_tensor(value).to(weight.device, torch.float32)
                elif torch.is_tensor(value) and value.shape == weight.shape and value.ndim > 1:
                    # A fused optimiser pairs values by their place in memory.
                    state[key] = torch.empty_like(weight, dtype=value.dtype).copy_(value)


@dataclass
class _Rate:
    group: dict[str, Any]
    tensor: Tensor
    holds: float | None = None


class DeviceRates:
    """Keeps the rates of fused optimisers in device tensors, which a graph reads at each replay.

    A group holds its tensor only during the update. Outside it the rate is a plain number, so any
    scheduler may read, keep or replace it.
    """

    def __init__(self, optimizers: Sequence[Optimizer], device: torch.device) -> None:
        fused = [optimizer for optimizer in optimizers if isinstance(optimizer, Adam | SGD)]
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
