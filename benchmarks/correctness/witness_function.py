"""A training function with noise in every update, which prints each step that it makes.

It imports no torch, so that its workers start quickly.
"""

import os
import time
from typing import Any

import numpy as np

import raysearch

_UPDATES = 5


def witness(config: dict[str, Any]) -> None:
    weights, velocity, first = np.random.randn(4), np.zeros(4), 0
    if saved := raysearch.get_checkpoint():
        weights, velocity, first = saved["weights"], saved["velocity"], saved["step"]
    for step in range(first, config["steps"]):
        print(f"step {step} by {os.getpid()} at {time.time()}")
        time.sleep(float(os.environ.get("WITNESS_STEP_S", 0)))
        for _ in range(_UPDATES):
            x = np.random.randn(16, 4)
            velocity = config["momentum"] * velocity + x.T @ (x @ (weights - 1)) / len(x)
            weights = weights - config["lr"] * velocity
        state = {"weights": weights, "velocity": velocity, "step": step + 1}
        state["ballast"] = np.zeros(2**18)  # so that a write lasts long enough to hit
        raysearch.report({"loss": np.abs(weights - 1).mean()}, checkpoint=state)
