"""The `kid` of `adagan`, between two lists of picture files, for `raysearch distance`.

A study starts that command at every rung, and importing timm and torchvision would be half of its
time. So this module imports neither, and applies the network's weights itself.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

import raysearch

from .cache import cached_array
from .distances import embed, kernel_distance
from .files import warn_skipped, with_progress

NETWORK = "timm/resnet50.a1_in1k"
_BLOCKS = (3, 4, 6)
"""The blocks in each of the first three stages of ResNet-50."""
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LEAST, _MOST, _AT_ONCE = 5, 1000, 64


def measure(real: Sequence[Path], generated: Sequence[Path]) -> dict[str, float]:
    """Return `kid`, the number of pictures that it rests on, and the size that they were cut to."""
    real, generated = _at_most(real, "real"), _at_most(generated, "generated")
    sides = [min(picture.shape[:2]) for picture in _read(generated, warns=False)]
    _require(len(sides), "generated")
    network, size = _ResNet(), min(sides)
    # Each trial reads its own copy of the files, so their paths and times say nothing.
    key = hashlib.sha256(f"{raysearch.__version__} {NETWORK} {network.device} {size}".encode())
    for file in filter(Path.is_file, real):
        key.update(hashlib.sha256(file.read_bytes()).digest())

    def embed_real() -> np.ndarray:
        features = network.features(_without_copies(_read(real, size)))
        _require(len(features), "different real")
        return features

    known = cached_array("features", key.hexdigest()[:32], embed_real)
    made = network.features(_read(generated, size))
    kid = kernel_distance(*(torch.from_numpy(side.astype(np.float64)) for side in (made, known)))
    return {"kid": kid.item(), "real": len(known), "generated": len(made), "size": size}


def _at_most(files: Sequence[Path], side: str) -> Sequence[Path]:
    if len(files) <= _MOST:
        return files
    logging.getLogger("raysearch").warning(
        "Of the %d %s pictures, %d are measured, evenly spaced by name.", len(files), side, _MOST
    )
    return [files[index * len(files) // _MOST] for index in range(_MOST)]


def _require(count: int, what: str) -> None:
    if count < _LEAST:
        raise raysearch.InputError(
            f"There are {count} {what} pictures that can be read, and kid needs {_LEAST}. Add more."
        )


def _read(files: Sequence[Path], size: int = 0, warns: bool = True) -> Iterator[np.ndarray]:
    """Yield the pictures that can be read. With a `size`, each is cut to a square of it."""

    def square(image: Image.Image) -> Image.Image:
        return ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR) if size else image

    bits, skipped = raysearch.image_bits(files) or 16, []
    for file in with_progress(files, "Reading pictures"):
        try:
            yield next(raysearch.read_images(file, square, bits=bits))[1]
        except raysearch.InputError:
            skipped.append(str(file))
    if warns:
        warn_skipped(skipped, "picture")


def _without_copies(pictures: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    seen = set()
    for picture in pictures:
        if (mark := hashlib.sha256(picture.tobytes()).digest()) not in seen:
            seen.add(mark)
            yield picture


class _ResNet:
    """ResNet-50 up to the end of its third stage, as functions of its published weights."""

    def __init__(self) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._weights = {k: v.to(self.device) for k, v in raysearch.read_weights(NETWORK).items()}

    def features(self, pictures: Iterator[np.ndarray]) -> np.ndarray:
        """Return a row for each H x W x 3 uint8 picture."""
        rows: list[np.ndarray] = []
        while some := list(islice(pictures, _AT_ONCE)):
            images = torch.from_numpy(np.stack(some)).to(self.device).permute(0, 3, 1, 2)
            rows.extend(embed(images / 127.5 - 1, self._forward).flatten(1).float().cpu().numpy())
        return np.array(rows, np.float32)

    def _forward(self, images: Tensor) -> Tensor:
        mean, std = (images.new_tensor(values).view(3, 1, 1) for values in (_MEAN, _STD))
        x = self._layer(((images + 1) / 2 - mean) / std, "conv1", "bn1", stride=2).relu()
        x = F.max_pool2d(x, 3, stride=2, padding=1)
        for stage, blocks in enumerate(_BLOCKS, 1):
            for index in range(blocks):
                at, stride = f"layer{stage}.{index}", 2 if stage > 1 and not index else 1
                y = self._layer(x, f"{at}.conv1", f"{at}.bn1").relu()
                y = self._layer(y, f"{at}.conv2", f"{at}.bn2", stride).relu()
                if not index:
                    x = self._layer(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
                x = (x + self._layer(y, f"{at}.conv3", f"{at}.bn3")).relu()
        return x

    def _layer(self, x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        kernel = self._weights[f"{conv}.weight"]
        mean, variance, scale, shift = (
            self._weights[f"{norm}.{part}"]
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(x, mean, variance, scale, shift)
