"""Decodes an image file to H x W x 3: uint8 sRGB, or linear float32 with every bit kept."""

import struct
import warnings
from pathlib import Path

import cv2
import numpy as np
import rawpy
from PIL.TiffImagePlugin import BITSPERSAMPLE, IMAGELENGTH, IMAGEWIDTH, ImageFileDirectory_v2

import raysearch

from ...data import read_picture
from ...files import PICTURES, Unreadable
from ..spec import Sensor
from .parts import CAMERA, HEADERLESS

MIN_SIDE, _MAX_PIXELS = 10, 200_000_000

_GREEN = np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]], np.float32) / 4
_RED_BLUE = np.array([[1, 2, 1], [2, 4, 2], [1, 2, 1]], np.float32) / 4


def is_raw(path: Path) -> bool:
    """Tell whether a file holds sensor data or more than 8 bits."""
    return path.suffix.lower() in (*CAMERA, *HEADERLESS, ".npy") or _header(path)[0] > 8


def _header(path: Path) -> tuple[int, int]:
    """Return the bits per sample and the pixel count of a PNG or TIFF, or zeros for other files.

    Pillow does not open them all, and OpenCV tells neither before it has decoded the whole.
    """
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if (start := file.read(25)).startswith(b"\x89PNG"):
                width, height, bits = struct.unpack(">IIB", start[16:])
                return bits, width * height
            tags = ImageFileDirectory_v2(start[: 16 if start[2] == 43 else 8])  # 43 is BigTIFF
            file.seek(tags.next)
            tags.load(file)
            return max(tags.get(BITSPERSAMPLE, [1])), tags[IMAGEWIDTH] * tags[IMAGELENGTH]
    except Exception:  # a damaged header can raise anything
        return 0, 0


def decode(path: Path, kind: str, sensor: Sensor, depth: int | None = None) -> np.ndarray:
    """Read a picture as uint8 for the srgb and synthetic kinds, and all else as float32 in 0..1.

    `depth` is the number of bits that 16-bit pictures use, where they are made into uint8.
    A damaged file is `Unreadable`. A setting that does not fit a file is an `InputError`.
    """
    try:
        array = _stored(path, kind, sensor, depth)
        image = from_array(array, kind, Sensor() if path.suffix.lower() in CAMERA else sensor, path)
    except (raysearch.InputError, MemoryError):
        raise
    except Exception as error:  # each decoder raises its own types
        raise Unreadable from error
    if min(image.shape[:2]) < MIN_SIDE:
        raise Unreadable(f"under {MIN_SIDE} px")
    return image


def _stored(path: Path, kind: str, sensor: Sensor, depth: int | None) -> np.ndarray:
    suffix = path.suffix.lower()
    if suffix in CAMERA:
        return _developed(path)
    if suffix == ".npy":
        return np.load(path, allow_pickle=False)
    if suffix in HEADERLESS:
        return _headerless(path, sensor)
    bits, pixels = _header(path)
    if is_display(kind) or not (bits > 8 or (sensor.order and suffix in PICTURES)):
        return read_picture(path, depth)
    if pixels > _MAX_PIXELS:
        raise ValueError("oversized")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # we name the file ourselves
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    if (array := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
        raise ValueError("damaged")
    if array.ndim == 2 and sensor.order:
        return array
    return np.broadcast_to(np.atleast_3d(array), (*array.shape[:2], 3))[..., ::-1]


def is_display(kind: str) -> bool:
    """Tell whether a kind's files are ordinary pictures."""
    return kind in ("srgb", "synthetic", "synthetic_hr")


def from_array(array: np.ndarray, kind: str, sensor: Sensor, name: object) -> np.ndarray:
    if array.dtype.kind not in "uif":
        raise ValueError("not numbers")
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))) or not array.size:
        raise raysearch.InputError(
            f"{name} has shape {array.shape}. Give H x W x 3 RGB, an H x W mosaic, or a packed "
            "H x W x 4 one."
        )
    if is_display(kind) and array.dtype == np.uint8 and array.shape[2:] == (3,):
        return array
    image = np.nan_to_num(array.astype(np.float32))
    if kind != "rod":
        image = (image - sensor.black) / (_white(array, sensor, name) - sensor.black)
    elif sensor.black:
        image = image - sensor.black
    if image.shape[2:] == (4,):  # the four places of each 2 x 2 cell, row by row
        height, width, _ = image.shape
        image = image.reshape(height, width, 2, 2).swapaxes(1, 2).reshape(2 * height, 2 * width)
    if image.shape[2:] != (3,):
        image = _demosaic(image.reshape(image.shape[:2]), sensor.order or "rggb")
    if kind == "rod":
        tops = np.percentile(image, (99, 100))
        image = image / next((float(top) for top in tops if top > 0), 1.0)
    return np.ascontiguousarray(image.clip(0, 1), np.float32)


def _white(array: np.ndarray, sensor: Sensor, name: object) -> float:
    if sensor.white:
        return sensor.white
    narrow = array.dtype.kind == "u" and array.itemsize <= 2
    white = np.iinfo(array.dtype).max if narrow else 1
    if (top := array[np.isfinite(array)].max(initial=0)) > 2 * white or sensor.black >= white:
        raise raysearch.InputError(
            f"{name} holds {array.dtype} values up to {top:g}. Give the sensor's white level as "
            "params.raw.white, or params.kind=rod for HDR."
        )
    return white


def _demosaic(mosaic: np.ndarray, order: str) -> np.ndarray:
    """Demosaic bilinearly. Mirroring about the edge pixel keeps the pattern going."""
    planes = np.zeros((3, *mosaic.shape), np.float32)
    for place, colour in enumerate(order):
        row, column = divmod(place, 2)
        planes["rgb".index(colour), row::2, column::2] = mosaic[row::2, column::2]
    kernels = (_RED_BLUE, _GREEN, _RED_BLUE)
    return np.stack([cv2.filter2D(p, -1, k) for p, k in zip(planes, kernels, strict=True)], 2)


def _developed(path: Path) -> np.ndarray:
    """Demosaic a camera's file, upright, between its own levels and in its sensor's colours."""
    with path.open("rb") as file, rawpy.imread(file) as raw:
        return raw.postprocess(
            demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR,
            output_color=rawpy.ColorSpace.raw,
            output_bps=16,
            gamma=(1, 1),
            user_wb=[1, 1, 1, 1],
            no_auto_bright=True,
            adjust_maximum_thr=0,
        )


def _headerless(path: Path, sensor: Sensor) -> np.ndarray:
    if not (sensor.width and sensor.height):
        raise raysearch.InputError(
            f"{path} has no header. Give params.raw.width and params.raw.height, and its order, "
            "black and white there too."
        )
    depth, spare = divmod(path.stat().st_size, sensor.width * sensor.height)
    if spare or depth not in (1, 2):
        raise ValueError("not of this size")
    return np.fromfile(path, f"<u{depth}").reshape(sensor.height, sensor.width)
