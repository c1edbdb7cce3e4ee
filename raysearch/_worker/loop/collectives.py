"""Passes values between the workers that run one Ray Train loop together."""

from typing import Any

from ..messages import Device


def from_all(device: Device, value: Any) -> list[Any]:
    """Returns every worker's value, by rank. It waits for all of them to call."""
    if device.workers == 1:
        return [value]
    import torch.distributed as dist

    values = [None] * device.workers
    dist.all_gather_object(values, value)
    return values


def to_first(device: Device, value: Any) -> list[Any]:
    """Returns every worker's value on the first, and nothing on the others."""
    import torch.distributed as dist

    values = [None] * device.workers if device.rank == 0 else None
    dist.gather_object(value, values)
    return values or []
