"""Reads folders of images as people have them."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .._base.errors import InputError
from .._base.files import data_files, user_path

log = logging.getLogger("raysearch")

_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif")
_MAX_PIXELS = 200_000_000


def read_images(
    source: str | os.PathLike[str],
    convert: Callable[[Image.Image], Image.Image] | None = None,
    limit: int | None = None,
) -> Iterator[tuple[Path, np.ndarray]]:
    """Each image under a folder with its path, in name order, as upright H x W x 3 uint8 RGB.

    `source` may be one file. `convert` is applied to each image, and at most `limit` are read.
    Files that cannot be decoded are skipped, with one warning at the end. No readable image at all
    is an `InputError`.
    """
    source = user_path(source)
    if not source.exists():
        raise InputError(f"{source} does not exist. Name a folder of images.")
    count, skipped = 0, []
    files = [file for file in data_files(source) if file.suffix.lower() in _SUFFIXES]
    for path in files if source.is_dir() else [source]:
        if count == limit:
            break
        try:
            image = _decode(path)
        except Exception:  # decoders raise many types for damaged files
            skipped.append(str(path.relative_to(source)) if source.is_dir() else path.name)
        else:
            count += 1
            yield path, np.array(convert(image) if convert else image)
    names = ", ".join(skipped[:10]) + (", ..." if len(skipped) > 10 else "")
    if not count:
        hint = (
            f"None of these can be decoded: {names}"
            if skipped
            else f"Add {' '.join(_SUFFIXES)} files"
        )
        raise InputError(f"There are no readable images in {source}. {hint}.")
    if skipped:
        log.warning("Skipped %d unreadable image(s) in %s: %s", len(skipped), source, names)


def _decode(path: Path) -> Image.Image:
    # Pillow refuses twice its limit, and warns above the limit itself.
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, _MAX_PIXELS // 2
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    finally:
        Image.MAX_IMAGE_PIXELS = before
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255
        values, scale = np.asarray(image), 255 if image.mode == "F" else 1 / 257
        grey = (np.nan_to_num(values) * scale).round().clip(0, 255)
        grey[values == image.info.get("transparency", np.nan)] = 255
        image = Image.fromarray(grey.astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
