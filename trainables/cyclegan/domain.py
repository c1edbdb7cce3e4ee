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

from ..data import MIN_HELD_OUT, arrays_of, cache_folder, fingerprints, from_bytes, held_out_mask
from .outline import Params
from .sources import LAYOUT, Source


class Domain:
    held_out: Tensor
    """N x 3 x size x size in -1..1, with no random transform."""
    seen: Tensor
    """The fingerprints of the training and held-out images."""

    def __init__(self, source: Source, params: Params, device: torch.device) -> None:
        size, self._device = params.size, device
        side = int(params.enlarge * size) if params.augment == "crop" else size
        marks = []
        # Not the system's temporary folder, which may itself be memory.
        with TemporaryFile(dir=cache_folder()) as file, TemporaryFile(dir=cache_folder()) as plain:

            def both_sizes(image: Image.Image) -> Image.Image:
                as_scored = np.array(_resized(params, size)(image))
                marks.append(fingerprints(_stacked([as_scored], size)))
                if source.test is None:  # any of them may be held out
                    plain.write(as_scored.tobytes())
                return _resized(params, side)(image)

            file.writelines(array.tobytes() for array in _arrays(source.train, both_sizes))
            _require(len(marks), 1, source.train)
            self._images: Any = _mapped(file, side)
            if source.test is None:
                held = held_out_mask(len(marks), params.holdout, params.score_images)
                _require(len(marks), int(held.any()) * MIN_HELD_OUT + 1, source.train)
                held_out = _stacked(list(_mapped(plain, size)[held.numpy()]), size)
            else:
                held_out = read_plain(source.test, params, params.score_images)
                _require(len(held_out), MIN_HELD_OUT, source.test)
        if self._images.nbytes <= params.memory_gb * 1e9:
            self._images = torch.from_numpy(np.array(self._images)).to(device)

        # By content, so that a second copy of a held-out image is not trained on either.
        self._train = (~torch.isin(torch.cat(marks), fingerprints(held_out))).nonzero().flatten()
        if not len(self._train):
            raise raysearch.InputError(
                "Every training image of a domain is among its held-out images too. Add others."
            )
        self.seen = torch.cat([*marks, fingerprints(held_out)])
        self.held_out = held_out.to(device)

    def __len__(self) -> int:
        return len(self._train)

    def __getitem__(self, index: Tensor) -> Tensor:
        """Training images in -1..1, on the device."""
        index = self._train[index]
        if isinstance(self._images, Tensor):
            return from_bytes(self._images[index.to(self._device, non_blocking=True)])
        return from_bytes(torch.as_tensor(self._images[index.numpy()], device=self._device))


def read_plain(images: Path | Iterable[Any], params: Params, limit: int) -> Tensor:
    return _stacked(list(_arrays(images, _resized(params, params.size), limit)), params.size)


def _mapped(file: IO[bytes], side: int) -> np.ndarray:
    file.flush()
    return np.memmap(file, np.uint8, "r").reshape(-1, side, side, 3)


def _resized(params: Params, side: int) -> Callable[[Image.Image], Image.Image]:
    return lambda image: image.resize((side, side), Image.Resampling[params.resize.upper()])


def _stacked(arrays: list[np.ndarray], size: int) -> Tensor:
    return from_bytes(torch.from_numpy(np.array(arrays, np.uint8).reshape(-1, size, size, 3)))


def _arrays(
    images: Path | Iterable[Any],
    convert: Callable[[Image.Image], Image.Image],
    limit: int | None = None,
) -> Iterator[np.ndarray]:
    try:
        yield from arrays_of(images, convert, limit)
    except raysearch.InputError as error:
        raise raysearch.InputError(f"{error} {LAYOUT}") from error


def _require(count: int, needed: int, where: object) -> None:
    if count < needed:
        name = where if isinstance(where, Path) else "A data set"
        raise raysearch.InputError(
            f"{name} has {count} image(s) and needs {needed}: each domain trains on 1 or more, and "
            f"is scored on {MIN_HELD_OUT} others. {LAYOUT}"
        )
