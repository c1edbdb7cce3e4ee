"""Copies a trainable's state and pictures, and restores its state."""

import io
import random
from typing import Any

import numpy as np
import torch
from PIL import Image

from .._study.trial_files import Checkpoint, TrialFiles
from .._trainable.state_file import FrozenState, read_state
from .._trainable.trainable import Trainable

_PNG_MODES = ("1", "L", "LA", "P", "I;16", "RGB", "RGBA")


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def set_up(
    kind: type[Trainable], params: Any, device: torch.device, steps: int, seed: int = 0
) -> Trainable:
    """Make an instance that is ready for `restart`."""
    trainable = kind()
    trainable.device, trainable.steps = device, steps
    seed_everything(seed)
    trainable.setup(params)
    return trainable


def restart(trainable: Trainable, params: Any, seed: int) -> None:
    """Put a trainable at the start of a trial."""
    seed_everything(seed)
    trainable.reset(params, seed)


class Snapshot:
    """A copy of a trainable's state, so that training can continue while it is saved.

    `interval` is what has been gathered for the next report, if the copy is made between two.
    """

    def __init__(self, trainable: Trainable, interval: Any = None) -> None:
        state = trainable.state_dict()
        apart = {key: state[key] for key in type(trainable).resume_only if key in state}
        weights = {key: part for key, part in state.items() if key not in apart} if apart else state
        resume = {"state": apart, "random": get_generators(trainable.device), "interval": interval}
        self._parts = FrozenState(weights), FrozenState(resume)

    def save(self, checkpoint: Checkpoint) -> None:
        for part, path in zip(self._parts, checkpoint.parts, strict=True):
            part.save(path)

    def restore(self, trainable: Trainable) -> None:
        _load(trainable, *(part.thaw() for part in self._parts))


def stage(files: TrialFiles) -> Checkpoint:
    return Checkpoint(files.stage(), files.stage())


def restore(trainable: Trainable, checkpoint: Checkpoint) -> Any:
    """Load a checkpoint, and return the `interval` that its snapshot was given."""
    weights, resume = map(read_state, checkpoint.parts)
    _load(trainable, weights, resume)
    return resume["interval"]


def _load(trainable: Trainable, weights: Any, resume: dict[str, Any]) -> None:
    trainable.load_state_dict(weights | resume["state"] if resume["state"] else weights)
    set_generators(resume["random"], trainable.device)


def draw_pictures(trainable: Trainable) -> dict[str, Image.Image]:
    """Ask for the pictures. Only some reports have any, so they must leave no trace in training."""
    generators = get_generators(trainable.device)
    # Through the class, since a user's instance may well have data under this name.
    pictures = type(trainable).pictures(trainable)
    set_generators(generators, trainable.device)
    return {name: to_image(picture) for name, picture in pictures.items()}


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
    """Copy a picture, so that later steps cannot change it, in a mode that a PNG can hold."""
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
