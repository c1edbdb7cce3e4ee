"""A trainable that does nothing, so that all the time measured is the engine's."""

from typing import Any

import torch

import raysearch


class Empty(raysearch.Trainable):
    class Params(raysearch.Params):
        x: float = 0.5

    resettable = ("x",)

    def reset(self, params: Any, seed: int) -> None:
        self.x = torch.tensor(params.x)

    def step(self, step: int) -> None:
        pass

    def evaluate(self) -> dict[str, float]:
        return {"loss": self.x.item()}

    def state_dict(self) -> dict[str, Any]:
        return {"x": self.x}

    def load_state_dict(self, state: Any) -> None:
        self.x = state["x"]
