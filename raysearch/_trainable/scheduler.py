"""A `Schedule` as a torch `LRScheduler`."""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .schedule import Schedule


class PolicyScheduler(LRScheduler):
    """Its whole state is the step, so a checkpoint of it holds no code."""

    def __init__(
        self, optimizer: Optimizer, schedule: Schedule, steps: int | None, factors: list[float]
    ) -> None:
        self._schedule, self._steps, self._factors = schedule, steps, factors
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        rate = self._schedule.lr(self.last_epoch, self._steps)
        return [rate * factor for factor in self._factors]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch = state_dict["last_epoch"]
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
