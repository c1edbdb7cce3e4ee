"""A `Schedule` as a torch `LRScheduler`."""

import weakref
from typing import Any, Protocol

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


class _Schedule(Protocol):
    """What a scheduler needs of a `Schedule`."""

    def lr(self, step: int, steps: int | None) -> float: ...


class PolicyScheduler(LRScheduler):
    """A torch scheduler that takes the rate of each step from a `Schedule`.

    Its whole state is the step, so a checkpoint of it holds no code. Its attributes' names are
    stored, in the pickle of any notebook's code that keeps a scheduler in a global.
    """

    def __init__(
        self, optimizer: Optimizer, schedule: _Schedule, steps: int | None, factors: list[float]
    ) -> None:
        self._schedule, self._steps, self._factors = schedule, steps, factors
        super().__init__(optimizer)
        # A fork's optimiser may be loaded after this, with the rates of its parent.
        reference = weakref.ref(self)

        def apply_again(_: Optimizer) -> None:
            if (scheduler := reference()) and scheduler.last_epoch:
                scheduler._apply()

        optimizer.register_load_state_dict_post_hook(apply_again)

    def get_lr(self) -> list[float | Tensor]:
        rate = self._schedule.lr(self.last_epoch, self._steps)
        return [rate * factor for factor in self._factors]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch = state_dict["last_epoch"]
        self._apply()

    def _apply(self) -> None:
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
