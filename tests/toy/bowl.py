"""A trainable with no model. A `label` that looks like markup makes it fail."""

import math
import random

from pydantic import Field

import raysearch


class Bowl(raysearch.Trainable):
    class Params(raysearch.Params):
        lr: float = 0.3
        decay: float = Field(default=2, ge=1)
        depth: float = 2
        label: str = "plain"

    def reset(self, params, seed):
        self.params, self.done = params, 0

    def step(self, step):
        self.done += 1
        if self.params.label.startswith("<"):
            raise ValueError(f"{self.params.label} at {self.params.lr}")

    def evaluate(self):
        p = self.params
        miss = math.log10(p.lr / 0.01) ** 2 / 4 + p.decay / 2 + (10 - p.depth) / 3
        return {"loss": miss + 1 / self.done + random.gauss(0, 0.01)}

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]
