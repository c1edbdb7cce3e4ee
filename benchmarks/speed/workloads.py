"""The built-in trainables at the sizes of their papers, with random weights and the demo data."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from raysearch._base import gpus
from raysearch._trainable.fast import precision
from raysearch._trainable.readers.state_file import save_state
from raysearch._trainable.user_code import find_trainable
from raysearch._worker.classes import snapshot

Work = tuple[str, dict[str, Any]]
"""A trainable and its parameters."""


def started(work: Work, device: torch.device, steps: int) -> Any:
    """Set a trainable up and begin its trial, as a worker does."""
    kind = find_trainable(work[0])
    params = kind.Params.model_validate(work[1])
    model = snapshot.set_up(kind, params, device, steps)
    precision.begin_trial(model, partial(snapshot.restart, model, params, 0))
    return model


def device_name() -> str:
    """Name the GPU by the driver: a CUDA context here would take memory from what is measured."""
    return next((gpu.name for gpu in gpus.visible()), "the CPU")


def sample(name: str, folder: Path, small: bool) -> Work:
    return name, find_trainable(name).sample_params(folder, small) or {}


def isp_policy(folder: Path, small: bool) -> Work:
    name, params = sample("raw_detector", folder, small)
    file = folder / "detector.safetensors"
    save_state(started((name, params), torch.device("cpu"), 1).state_dict(), file)
    frozen = {"weights": str(file), "train": "isp", "loader": {"cache": "ram"}}
    return name, params | frozen | {"isp": "policy"}


WORKS: dict[str, Callable[[Path, bool], Work]] = {
    "cyclegan": partial(sample, "cyclegan"),
    "few_shot": partial(sample, "adagan"),
    "detector": partial(sample, "raw_detector"),
    "isp_policy": isp_policy,
    "clips": partial(sample, "clip_classifier"),
}
