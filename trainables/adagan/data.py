"""The images to learn from and those to score on."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

import raysearch

from .outline import Params
from .photographs import demo_images

MIN_TRAIN, MIN_HELD_OUT, _MAX_TEST = 2, 5, 1000


def load_split(params: Params, size: int) -> tuple[Tensor, Tensor]:
    """Training and held-out images, N x 3 x size x size in -1..1, the same for every trial."""
    if params.data is None:
        images = demo_images(size)[: params.max_images]
    else:
        images = _read(params.data, size, params.max_images)
    if isinstance(params.holdout, Path):
        held_out = _read(params.holdout, size, params.max_images)
        if len(held_out) < MIN_HELD_OUT:
            raise raysearch.InputError(
                f"params.holdout: {params.holdout} has {len(held_out)} different image(s), and a "
                f"score needs {MIN_HELD_OUT}. Add more, or give a share such as 0.2."
            )
    else:
        count = max(MIN_HELD_OUT, round(params.holdout * len(images))) if params.holdout else 0
        held = torch.zeros(len(images), dtype=torch.bool)
        held[torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[:count]] = True
        images, held_out = images[~held], images[held]
    if len(images) < MIN_TRAIN:
        raise raysearch.InputError(
            f"params.data: {params.data or 'the demo'} leaves {len(images)} image(s) to train on "
            f"with {len(held_out)} held out. Training needs {MIN_TRAIN}, and a score "
            f"{MIN_HELD_OUT} more. Add images, or name a folder of others as params.holdout."
        )
    return images, held_out


def load_unseen(params: Params, size: int, seen: Tensor) -> Tensor:
    """The images of `params.data` whose fingerprints are not among `seen`."""
    images = _read(params.data, size, _MAX_TEST) if params.data else demo_images(size, seed=1)
    return images[~torch.isin(fingerprints(images), seen)]


def fingerprints(images: Tensor) -> Tensor:
    """A number for each image, by which to know it again without keeping it."""
    pixels = ((images.cpu() + 1) * 127.5).round().byte()
    digests = [hashlib.sha256(image.numpy().tobytes()).digest()[:7] for image in pixels]
    return torch.tensor([int.from_bytes(digest) for digest in digests], dtype=torch.int64)


def _read(source: Path, size: int, limit: int) -> Tensor:
    def square(image: Image.Image) -> Image.Image:
        return ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR)

    if (items := raysearch.call_data_function(source)) is None:
        arrays = list(raysearch.read_images(source, square, limit).values())
    else:
        try:
            arrays = [
                np.array(square(_as_image(item)))
                for item, _ in zip(items, range(limit), strict=False)
            ]
        except (TypeError, ValueError) as error:
            raise raysearch.InputError(
                f"{source} must return PIL images, H x W x 3 uint8 arrays or 3 x H x W tensors "
                f"in 0..1: {error}"
            ) from error
    stack = np.array(arrays, dtype=np.uint8).reshape(-1, size, size, 3)
    images = torch.from_numpy(stack).permute(0, 3, 1, 2) / 127.5 - 1
    # A second copy of an image could land on both sides of the split, and reward copying.
    return images[list({mark: i for i, mark in enumerate(fingerprints(images).tolist())}.values())]


def _as_image(item: Any) -> Image.Image:
    item = item[0] if isinstance(item, tuple | list) else item  # a data set's (image, label)
    return (item if isinstance(item, Image.Image) else to_pil_image(item)).convert("RGB")
