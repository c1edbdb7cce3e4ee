"""Reads folders of images, in the formats that cameras, phones and scanners write."""

import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageFile, ImageOps
from tqdm import tqdm

from ..._base.errors import InputError
from ..._base.files import data_files, user_path

log = logging.getLogger("raysearch")

pillow_heif.register_heif_opener()

_DEEP_SUFFIXES = (".png", ".tif", ".tiff")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".heic", ".heif", ".avif"),
    *_DEEP_SUFFIXES,
)
_MAX_PIXELS = 200_000_000
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_PROGRESS_AFTER_S = 2


def read_images(
    source: str | os.PathLike[str],
    convert: Callable[[Image.Image], Image.Image] | None = None,
    limit: int | None = None,
    bits: int | None = None,
) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield each image under a folder with its path, in name order, as upright H x W x 3 uint8 RGB.

    `source` may be one file. `convert` is applied to each image, and at most `limit` are read.
    16-bit files are scaled from a depth of `bits`, which by default is `image_bits([source])`.
    Files that cannot be decoded are skipped, with one warning at the end. No readable image at all
    is an `InputError`.
    """
    source = user_path(source)
    if not source.exists():
        raise InputError(f"{source} does not exist. Name a folder of images.")
    files = _files_in(source)
    bits = bits or image_bits(files) or 16
    count, skipped = 0, []
    for path in _with_progress(files, "Reading images"):
        if count == limit:
            break
        try:
            image = _decode(path, bits)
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
            else f"Add {' '.join(SUFFIXES)} files"
        )
        raise InputError(f"There are no readable images in {source}. {hint}.")
    if skipped:
        log.warning("Skipped %d unreadable image(s) in %s: %s", len(skipped), source, names)


def image_bits(sources: Iterable[str | os.PathLike[str]]) -> int | None:
    """Return the bit depth that the 16-bit images among these files and folders really use.

    Scanners and microscopes store 10, 12 or 14 bits in such files. The result is the least of 8,
    10, 12, 14 and 16 that holds the brightest pixel of the whole set, or None with no such image.
    """
    files = (file for source in sources for file in _files_in(user_path(source)))
    candidates = [file for file in files if file.suffix.lower() in _DEEP_SUFFIXES]
    depth = None
    for path in _with_progress(candidates, "Checking bit depths"):
        with suppress(Exception), _opened(path) as image:  # `read_images` names a damaged file
            if image.mode.startswith("I"):
                brightest = int(np.asarray(image).max())
            elif _is_deep_colour(image):
                brightest = int(np.asarray(image.convert("RGB")).max()) << 8
            else:
                continue
            needed = next((bits for bits in _BIT_DEPTHS if brightest < 2**bits), 16)
            depth = max(depth or 0, needed)
        if depth == 16:
            break
    return depth


def _files_in(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    return [file for file in data_files(source) if file.suffix.lower() in SUFFIXES]


def _with_progress(files: list[Path], doing: str) -> Iterable[Path]:
    if len(files) < 2:
        return files
    return tqdm(files, doing, unit="file", leave=False, delay=_PROGRESS_AFTER_S, mininterval=1)


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    # Pillow refuses twice its limit, and warns above the limit itself.
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, _MAX_PIXELS // 2
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            yield file
    finally:
        Image.MAX_IMAGE_PIXELS = before


def _is_deep_colour(file: ImageFile.ImageFile) -> bool:
    """Tell whether a file has 16 bits a colour, of which Pillow would keep the upper eight."""
    has_colours = file.format in ("PNG", "TIFF") and file.mode.startswith("RGB")
    return has_colours and ";16" in str(file.tile[0].args)


def _decode(path: Path, bits: int) -> Image.Image:
    scale = 255 / (2**bits - 1)
    with _opened(path) as file:
        if bits < 16 and _is_deep_colour(file):
            import cv2

            bgr = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
            return _to_eight_bits(np.asarray(bgr)[..., ::-1] * scale)
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255
        values = np.asarray(image)
        grey = np.nan_to_num(values) * (255.0 if image.mode == "F" else scale)
        grey[values == image.info.get("transparency", np.nan)] = 255
        image = _to_eight_bits(grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
