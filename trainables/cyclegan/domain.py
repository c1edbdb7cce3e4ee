"""One domain's images, decoded once: on the device if they fit, and otherwise mapped from disk."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import raysearch

from ..cache import cache_folder, once
from ..data import (
    MIN_HELD_OUT,
    arrays_of,
    bit_depth,
    fingerprint,
    fingerprints,
    from_bytes,
    held_out_mask,
    stacked,
)
from .sources import LAYOUT, Source
from .spec import Params


class Domain:
    """The training and the held-out images of one of the two domains."""

    held_out: Tensor
    """N x 3 x size x size in -1..1, with no random transform."""
    seen: Tensor
    """The fingerprints of the training and held-out images."""
    bits: int | None
    """The bit depth that its 16-bit files use, if it has any."""

    def __init__(
        self, source: Source, params: Params, device: torch.device, trained_at: int | None = None
    ) -> None:
        size, self._device = params.size, device
        self.bits = bit_depth([source.train, source.test], trained_at)
        side = int(params.enlarge * size) if params.augment == "crop" else size
        marks: list[int] = []
        scratch = cache_folder("scratch")  # the system's temporary folder may itself be memory
        with TemporaryFile(dir=scratch) as file, TemporaryFile(dir=scratch) as plain:

            def both_sizes(image: Image.Image) -> Image.Image:
                as_scored = np.array(_resized(params, size)(image))
                marks.append(fingerprint(as_scored))
                if source.test is None:  # any of them may be held out
                    plain.write(as_scored.tobytes())
                return _resized(params, side)(image)

            arrays = _arrays(source.train, both_sizes, None, self.bits)
            file.writelines(array.tobytes() for array in arrays)
            _require(len(marks), 1, source.train)
            self._images: Any = _mapped(file, side)
            if source.test is None:
                held = held_out_mask(len(marks), params.holdout, params.score_images)
                _require(len(marks), MIN_HELD_OUT + 1 if held.any() else 1, source.train)
                held_out = stacked(_mapped(plain, size)[held.numpy()], size)
            else:
                held_out = read_plain(source.test, params, params.score_images, self.bits)
                _require(len(held_out), MIN_HELD_OUT, source.test)
        if self._images.nbytes <= params.memory_gb * 1e9:
            self._images = torch.from_numpy(np.array(self._images)).to(device)

        # By content, so that a second copy of a held-out image is not trained on either.
        read, scored = torch.tensor(marks), fingerprints(held_out)
        self._train = (~torch.isin(read, scored)).nonzero().flatten()
        if not len(self._train):
            raise raysearch.InputError(
                f"{_name(source.train)} has only copies of the held-out images. Add others."
            )
        self.seen = torch.cat([read, scored])
        self.held_out = held_out.to(device)

    def __len__(self) -> int:
        return len(self._train)

    def __getitem__(self, index: Tensor) -> Tensor:
        """Return training images in -1..1, on the device."""
        index = self._train[index]
        if isinstance(self._images, Tensor):
            return from_bytes(self._images[index.to(self._device, non_blocking=True)])
        return from_bytes(torch.as_tensor(self._images[index.numpy()], device=self._device))


def domain_size(source: Source, params: Params) -> tuple[int, int]:
    """Count the training images and the held-out ones."""
    parts = [source.train] if source.test is None else [source.train, source.test]
    return once(_size, source, params, watching=parts)


def _size(source: Source, params: Params) -> tuple[int, int]:
    domain = Domain(source, params, torch.device("cpu"))
    return len(domain), len(domain.held_out)


def read_plain(
    images: Path | Iterable[Any], params: Params, limit: int, bits: int | None
) -> Tensor:
    """Read images at the size that they are scored at, with no random transform."""
    return stacked(_arrays(images, _resized(params, params.size), limit, bits), params.size)


def _mapped(file: IO[bytes], side: int) -> np.ndarray:
    file.flush()
    return np.memmap(file, np.uint8, "r").reshape(-1, side, side, 3)


def _resized(params: Params, side: int) -> Callable[[Image.Image], Image.Image]:
    return lambda image: image.resize((side, side), Image.Resampling[params.resize.upper()])


def _arrays(
    images: Path | Iterable[Any],
    convert: Callable[[Image.Image], Image.Image],
    limit: int | None,
    bits: int | None,
) -> Iterator[np.ndarray]:
    try:
        yield from arrays_of(images, convert, limit, bits)
    except raysearch.InputError as error:
        raise raysearch.InputError(f"{error} {LAYOUT}") from error


def _require(count: int, needed: int, where: object) -> None:
    if count < needed:
        raise raysearch.InputError(
            f"{_name(where)} has {count} image(s) and needs {needed}: each domain trains on 1 or "
            f"more, and is scored on {MIN_HELD_OUT} others. {LAYOUT}"
        )


def _name(images: object) -> str:
    return str(images) if isinstance(images, Path) else "A data set"
