"""A small convolutional classifier of scikit-learn's 8 x 8 digits, for the fairness benchmark."""

from typing import Any

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn

import raysearch

_TRAIN, _BATCH, _NOISE = 1300, 16, 0.35


class Digits(raysearch.Trainable):
    """Pixel noise, fresh at each step, keeps it from learning the training images by heart."""

    class Params(raysearch.Params):
        schedule: raysearch.Schedule = raysearch.Schedule(policy="fixed", base_lr=0.01)

    metric, mode = "loss", "min"
    resettable = ("schedule",)

    def setup(self, params: Params) -> None:
        digits = load_digits()
        order = torch.randperm(len(digits.target))
        self.images = torch.tensor(digits.images, dtype=torch.float32)[order, None] / 16
        self.labels = torch.tensor(digits.target)[order]
        self.held_out = _noisy(self.images[_TRAIN:])

    def reset(self, params: Params, seed: int) -> None:
        self.model = nn.Sequential(
            nn.Conv2d(1, 12, 3),
            nn.BatchNorm2d(12),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(12 * 6 * 6, 48),
            nn.ReLU(),
            nn.Linear(48, 10),
        )
        self.optimizer = torch.optim.SGD(self.model.parameters(), momentum=0.9, weight_decay=5e-4)
        self.scheduler = params.schedule.scheduler(self.optimizer, self.steps)

    def step(self, step: int) -> None:
        index = torch.randint(_TRAIN, (_BATCH,))
        self.optimizer.zero_grad()
        F.cross_entropy(self.model(_noisy(self.images[index])), self.labels[index]).backward()
        self.optimizer.step()
        self.scheduler.step()

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        logits = self.model.eval()(self.held_out)
        self.model.train()
        return {"loss": F.cross_entropy(logits, self.labels[_TRAIN:]).item()}

    def state_dict(self) -> dict[str, Any]:
        return {k: getattr(self, k).state_dict() for k in ("model", "optimizer", "scheduler")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)


def _noisy(images: Tensor) -> Tensor:
    return images + _NOISE * torch.randn_like(images)
