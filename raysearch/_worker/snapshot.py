"""Turns a trainable's state and pictures into bytes, and back."""

import io
import random
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image

from .._study.trial_files import Checkpoint
from .._trainable.state_file import freeze_state, parse_state
from .._trainable.trainable import Trainable

_PNG_MODES = ("1", "L", "LA", "P", "I;16", "RGB", "RGBA")


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def freeze(trainable: Trainable, interval: Any = None) -> Callable[[], Checkpoint]:
    """Copies the state now, so that training can go on while the function encodes it.

    `interval` is what has been gathered for the next report, if this is between two.
    """
    state = trainable.state_dict()
    apart = {key: state[key] for key in type(trainable).resume_only if key in state}
    weights = {key: value for key, value in state.items() if key not in apart} if apart else state
    resume = {"state": apart, "random": get_generators(trainable.device), "interval": interval}
    files = freeze_state(weights), freeze_state(resume)
    return cache(lambda: Checkpoint(*(encode() for encode in files)))


def restore(trainable: Trainable, checkpoint: Checkpoint) -> Any:
    """Returns the `interval` that `freeze` was given."""
    weights, resume = parse_state(checkpoint.weights), parse_state(checkpoint.resume)
    trainable.load_state_dict(weights | resume["state"] if resume["state"] else weights)
    set_generators(resume["random"], trainable.device)
    return resume["interval"]


def get_generators(device: torch.device) -> dict[str, Any]:
    version, words, gauss = random.getstate()
    generators = {
        "python": (version, np.array(words), gauss),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
    }
    if device.type == "cuda":
        generators["cuda"] = torch.cuda.get_rng_state(device)
    return generators


def set_generators(generators: dict[str, Any], device: torch.device) -> None:
    version, words, gauss = generators["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(generators["numpy"])
    torch.set_rng_state(generators["torch"])
    if device.type == "cuda" and "cuda" in generators:
        torch.cuda.set_rng_state(generators["cuda"], device)


def to_image(picture: Any) -> Image.Image:
    """A copy, which later steps cannot change, in a mode that a PNG can hold."""
    if isinstance(picture, torch.Tensor):
        picture = picture.detach().cpu()
        if picture.is_floating_point():
            picture = (picture.float().nan_to_num().clamp(0, 1) * 255).round().byte()
        picture = (picture.movedim(0, -1).squeeze(-1) if picture.ndim == 3 else picture).numpy()
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    if not (image.width and image.height):
        raise ValueError("pictures() gave an empty picture.")
    return image.copy() if image.mode in _PNG_MODES else image.convert("RGB")


def to_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=1)
    return buffer.getvalue()
