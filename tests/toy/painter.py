"""A trainable with two weighted loss terms, a cost and pictures. `loss.idle` does nothing."""

import random

from PIL import Image

import raysearch


class Weights(raysearch.Params):
    fit: float = 1
    idle: float = 1


class Painter(raysearch.Trainable):
    class Params(raysearch.Params):
        size: int = 2
        loss: Weights = Weights()

    def reset(self, params, seed):
        self.params, self.done = params, 0

    def step(self, step):
        self.done += 1
        noise = random.Random(f"{self.params} {step}").random()
        return {"fit": 1 / (self.params.loss.fit * self.done), "idle": noise}

    def evaluate(self):
        size, fit = self.params.size, self.params.loss.fit
        return {"error": 1 / (fit * size) + 1 / self.done, "cost": size + fit / 10}

    def pictures(self):
        return {name: Image.new("L", (8, 8), 30 * self.done) for name in ("flat", "plain")}

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]
