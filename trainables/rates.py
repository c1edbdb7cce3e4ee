"""Fits one schedule to a trainable's parameter groups and optimisers."""

from collections.abc import Sequence

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

import raysearch


def check_multipliers(schedule: raysearch.Schedule, groups: Sequence[str]) -> None:
    if schedule.multipliers is not None and len(schedule.multipliers) != len(groups):
        raise raysearch.InputError(
            f"params.schedule.multipliers has {len(schedule.multipliers)} entries. Give one for "
            f"each of: {', '.join(groups)}."
        )


def scheduler_at(
    schedule: raysearch.Schedule, optimizer: Optimizer, steps: int, factors: Sequence[float]
) -> LRScheduler:
    """For one optimiser of several. `factors` already hold its share of the multipliers."""
    return schedule.model_copy(update={"multipliers": None}).scheduler(optimizer, steps, factors)
