"""Turns a trainable's state and pictures into bytes, and back."""

import io
import random
from typing import Any

import numpy as np
import torch
from PIL import Image

from .._kit.state_file import dump_state, parse_state
from .._kit.trainable import Trainable
from .._study.trial_files import Checkpoint


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def save(trainable: Trainable) -> Checkpoint:
    state = trainable.state_dict()
    apart = {key: state[key] for key in type(trainable).resume_only if key in state}
    weights = {key: value for key, value in state.items() if key not in apart} if apart else state
    version, words, gauss = random.getstate()
    generators = {
        "python": (version, np.array(words), gauss),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
    }
    if trainable.device.type == "cuda":
        generators["cuda"] = torch.cuda.get_rng_state(trainable.device)
    return Checkpoint(dump_state(weights), dump_state({"state": apart, "random": generators}))


def restore(trainable: Trainable, checkpoint: Checkpoint) -> None:
    weights, resume = parse_state(checkpoint.weights), parse_state(checkpoint.resume)
    trainable.load_state_dict(weights | resume["state"] if resume["state"] else weights)
    generators = resume["random"]
    version, words, gauss = generators["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(generators["numpy"])
    torch.set_rng_state(generators["torch"])
    if trainable.device.type == "cuda" and "cuda" in generators:
        torch.cuda.set_rng_state(generators["cuda"], trainable.device)


def to_png(picture: Any) -> bytes:
    if isinstance(picture, torch.Tensor):
        picture = picture.detach().cpu()
        if picture.is_floating_point():
            picture = (picture.float().nan_to_num().clamp(0, 1) * 255).round().byte()
        picture = (picture.movedim(0, -1).squeeze(-1) if picture.ndim == 3 else picture).numpy()
    buffer = io.BytesIO()
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(buffer, "png", compress_level=1)
    return buffer.getvalue()
