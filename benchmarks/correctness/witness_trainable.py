"""A small network with noise in every step, which prints each step that it makes."""

import os
import time
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

import raysearch


class Witness(raysearch.Trainable):
    class Params(raysearch.Params):
        schedule: raysearch.Schedule = raysearch.Schedule(policy="fixed", base_lr=1e-3)
        dropout: float = 0.1

    resettable = forkable = ("schedule", "dropout")
    resume_only = ("optimizer", "scheduler", "ballast")

    def reset(self, params: Any, seed: int) -> None:
        self.net = nn.Sequential(
            nn.Linear(4, 32), nn.Tanh(), nn.Dropout(params.dropout), nn.Linear(32, 1)
        )
        self.optimizer = torch.optim.Adam(self.net.parameters())
        self.scheduler = params.schedule.scheduler(self.optimizer, self.steps)

    def step(self, step: int) -> Mapping[str, Any]:
        print(f"step {step} by {os.getpid()} at {time.time()}")
        time.sleep(float(os.environ.get("WITNESS_STEP_S", 0)))
        loss = self._loss(torch.randn(16, 4))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.scheduler.step()
        return {"loss": loss}

    @torch.no_grad()
    def evaluate(self) -> Mapping[str, float]:
        self.net.eval()
        loss = self._loss(torch.randn(256, 4, generator=torch.Generator().manual_seed(0)))
        self.net.train()
        return {"loss": loss.item()}

    def state_dict(self) -> Mapping[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in _PARTS}
        return parts | {"ballast": torch.zeros(2**19)}  # so that a write lasts long enough to hit

    def load_state_dict(self, state: Any) -> None:
        for name in _PARTS:
            getattr(self, name).load_state_dict(state[name])

    def _loss(self, x: torch.Tensor) -> torch.Tensor:
        return (self.net(x) - x.sum(1, keepdim=True).sin()).square().mean()


_PARTS = ("net", "optimizer", "scheduler")
