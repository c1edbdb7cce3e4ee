"""Reads folders of images as people have them."""

import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .._errors import InputError

log = logging.getLogger("raysearch")

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif")
_MAX_PIXELS = 200_000_000


def read_images(
    folder: str | os.PathLike[str],
    convert: Callable[[Image.Image], Image.Image] | None = None,
    limit: int | None = None,
) -> dict[Path, np.ndarray]:
    """The first `limit` images under `folder`, in name order, as upright H x W x 3 uint8 RGB.

    `convert` is applied to each as it is read: resize there, to spare memory. Files that cannot be
    decoded are skipped, with one warning. A folder with no readable image is an `InputError`.
    """
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Name a folder of images.")
    images: dict[Path, np.ndarray] = {}
    skipped = []
    for path in _image_files(folder):
        if len(images) == limit:
            break
        try:
            image = decode_image(path)
        except Exception:  # decoders raise many types for damaged files
            skipped.append(str(path.relative_to(folder)))
        else:
            images[path] = np.array(convert(image) if convert else image)
    names = ", ".join(skipped[:10]) + (", ..." if len(skipped) > 10 else "")
    if not images:
        hint = (
            f"None of these can be decoded: {names}"
            if skipped
            else f"Add {' '.join(_SUFFIXES)} files"
        )
        raise InputError(f"There are no readable images in {folder}. {hint}.")
    if skipped:
        log.warning(
            "Skipped %d damaged or oversized image(s) in %s: %s", len(skipped), folder, names
        )
    return images


def _image_files(folder: Path) -> list[Path]:
    files = []
    seen = {folder.resolve()}
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith((".", "__MACOSX")) and Path(parent, name).resolve() not in seen
        ]
        seen.update(Path(parent, name).resolve() for name in folders)
        if "study.json" in names:  # a study's previews are not the user's data
            folders.clear()
        files += [Path(parent, n) for n in names if n.lower().endswith(_SUFFIXES) and n[0] != "."]
    return sorted(files)


def decode_image(path: Path) -> Image.Image:
    # Pillow refuses twice its limit, and warns above the limit itself.
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, _MAX_PIXELS // 2
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    finally:
        Image.MAX_IMAGE_PIXELS = before
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255
        scale = 255 if image.mode == "F" else 1 / 257
        image = Image.fromarray((np.asarray(image) * scale).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
