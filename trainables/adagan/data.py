"""The images to learn from and those to score on."""

from pathlib import Path

import torch
from PIL import Image, ImageOps
from torch import Tensor

import raysearch

from ..cache import once
from ..data import MIN_HELD_OUT, arrays_of, fingerprints, held_out_mask, stacked
from ..photographs import demo_images
from .spec import Params

MIN_TRAIN, _MAX_TEST = 2, 1000


def load_split(params: Params, size: int) -> tuple[Tensor, Tensor]:
    """Training and held-out images, N x 3 x size x size in -1..1, the same for every trial."""
    if params.data is None:
        images = demo_images(size)[: params.max_images]
    else:
        images = _read(params.data, size, params.max_images)
    if isinstance(params.holdout, Path):
        held_out = _read(params.holdout, size, params.max_images)
        # The held-out folder may well lie inside the data's.
        images = images[~torch.isin(fingerprints(images), fingerprints(held_out))]
        if len(held_out) < MIN_HELD_OUT:
            raise raysearch.InputError(
                f"params.holdout: {params.holdout} has {len(held_out)} different image(s), and a "
                f"score needs {MIN_HELD_OUT}. Add more, or give a share such as 0.2."
            )
    else:
        held = held_out_mask(len(images), params.holdout)
        images, held_out = images[~held], images[held]
    if len(images) < MIN_TRAIN:
        raise raysearch.InputError(
            f"params.data: {params.data or 'the demo'} leaves {len(images)} image(s) to train on "
            f"with {len(held_out)} held out. Training needs {MIN_TRAIN}, and a score "
            f"{MIN_HELD_OUT} more. Add images, or name a folder of others as params.holdout."
        )
    return images, held_out


def split_sizes(params: Params, size: int) -> tuple[int, int]:
    held_out = [params.holdout] if isinstance(params.holdout, Path) else []
    return once(_split_sizes, params, size, watching=[params.data, *held_out])


def _split_sizes(params: Params, size: int) -> tuple[int, int]:
    train, held_out = load_split(params, size)
    return len(train), len(held_out)


def load_unseen(params: Params, size: int, seen: Tensor) -> Tensor:
    """The images of `params.data` whose fingerprints are not among `seen`."""
    images = _read(params.data, size, _MAX_TEST) if params.data else demo_images(size, seed=1)
    return images[~torch.isin(fingerprints(images), seen)]


def _read(source: Path, size: int, limit: int) -> Tensor:
    def square(image: Image.Image) -> Image.Image:
        return ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR)

    items = raysearch.call_data_function(source)
    images = stacked(arrays_of(source if items is None else items, square, limit), size)
    # A second copy of an image could land on both sides of the split, and reward copying.
    return images[list({mark: i for i, mark in enumerate(fingerprints(images).tolist())}.values())]
