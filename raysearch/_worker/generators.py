"""Seeds, saves and restores the global random generators, and torch's only if it is loaded."""

import random
import sys
from typing import Any

import numpy as np


def seed(number: int) -> None:
    random.seed(number)
    np.random.seed(number)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(number)


def get_state(device: str) -> dict[str, Any]:
    version, words, gauss = random.getstate()
    state = {"python": (version, np.array(words), gauss), "numpy": np.random.get_state()}
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
        if device.startswith("cuda"):
            state["cuda"] = torch.cuda.get_rng_state(device)
    return state


def set_state(state: dict[str, Any], device: str) -> None:
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(state["numpy"])
    if "torch" in state:
        import torch

        torch.set_rng_state(state["torch"])
        if device.startswith("cuda") and "cuda" in state:
            torch.cuda.set_rng_state(state["cuda"], device)
