"""Reads, holds out and batches the data of the image trainables."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

import raysearch

from .files import Unreadable

MIN_HELD_OUT = 5


def arrays_of(
    source: Path | Iterable[Any],
    convert: Callable[[Image.Image], Image.Image],
    limit: int | None = None,
    bits: int | None = None,
) -> Iterator[np.ndarray]:
    """Yield H x W x 3 uint8 arrays from a folder, or from what a user's data function returned."""
    if isinstance(source, Path):
        yield from (array for _, array in raysearch.read_images(source, convert, limit, bits))
        return
    try:
        for item in islice(source, limit):
            item = item[0] if isinstance(item, tuple | list) else item  # (image, label)
            image = item if isinstance(item, Image.Image) else to_pil_image(item)
            yield np.array(convert(image.convert("RGB")))
    except (TypeError, ValueError) as error:
        raise raysearch.InputError(
            "The data function must return PIL images, H x W x 3 uint8 arrays or 3 x H x W "
            f"tensors in 0..1: {error}"
        ) from error


def bit_depth(sources: Iterable[object], trained_at: int | None = None) -> int | None:
    """Return the bit depth to read 16-bit files at, or None if there are none.

    It is at least the depth that a model was `trained_at`, so that a dark image stays dark.
    """
    used = raysearch.image_bits(source for source in sources if isinstance(source, Path))
    return max(used or 0, trained_at or 0) or None


def read_picture(file: Path, bits: int | None) -> np.ndarray:
    try:
        return next(raysearch.read_images(file, bits=bits or 16))[1]
    except raysearch.InputError as error:
        raise Unreadable from error


def stacked(arrays: Iterable[np.ndarray], size: int) -> Tensor:
    """Stack square uint8 images, or none, as N x 3 x size x size in -1..1."""
    return from_bytes(torch.from_numpy(np.array([*arrays], np.uint8).reshape(-1, size, size, 3)))


def from_bytes(images: Tensor) -> Tensor:
    """Convert N x H x W x 3 uint8 to N x 3 x H x W in -1..1."""
    return images.permute(0, 3, 1, 2) / 127.5 - 1


def to_bytes(images: Tensor) -> Tensor:
    return ((images + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1)


def fingerprint(image: np.ndarray) -> int:
    """Hash a uint8 image, so that it can be recognised without being kept."""
    return int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:7])


def fingerprints(images: Tensor) -> Tensor:
    return torch.tensor([*map(fingerprint, to_bytes(images).cpu().numpy())], dtype=torch.int64)


def held_out_mask(count: int, share: float, most: int | None = None) -> Tensor:
    """Choose which of `count` images are held out: always the same, and enough for a score."""
    number = min(most or count, max(MIN_HELD_OUT, round(share * count))) if share else 0
    held = torch.zeros(count, dtype=torch.bool)
    held[torch.randperm(count, generator=torch.Generator().manual_seed(0))[:number]] = True
    return held


def check_batch(batch: int, workers: int) -> None:
    if batch < workers:
        raise raysearch.InputError(
            f"{workers} workers cannot share a batch of {batch}. Raise params.batch, which is the "
            "batch of all of them together, or lower resources.workers."
        )


def batch_at(step: int, batch: int, count: int, *seed: int) -> Tensor:
    """Return a step's indices, from shuffled epochs laid end to end. No state needs saving."""
    first, start = divmod(step * batch, count)
    epochs = range(first, first + (start + batch - 1) // count + 1)
    order = [np.random.default_rng([*seed, epoch]).permutation(count) for epoch in epochs]
    return torch.from_numpy(np.concatenate(order)[start : start + batch])
