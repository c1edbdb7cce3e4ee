"""One image file as an H x W x 3 array: uint8 sRGB, or linear float32 with every bit kept."""

import warnings
from pathlib import Path

import cv2
import numpy as np
import rawpy
from PIL import Image

import raysearch

from .layout import CAMERA, HEADERLESS, PICTURES
from .outline import Sensor

_GREEN = np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]], np.float32) / 4
_RED_BLUE = np.array([[1, 2, 1], [2, 4, 2], [1, 2, 1]], np.float32) / 4


class Unreadable(Exception):
    """A damaged file, which is skipped. A setting that does not fit is an `InputError`."""


def is_raw(path: Path) -> bool:
    """Whether a file holds sensor data or more than 8 bits."""
    suffix = path.suffix.lower()
    if suffix not in (".png", ".tif", ".tiff"):
        return suffix in (*CAMERA, *HEADERLESS, ".npy")
    try:
        with path.open("rb") as file:
            if (start := file.read(25)).startswith(b"\x89PNG"):
                return start[24:] == b"\x10"
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            return bool(np.max(getattr(image, "tag_v2", {}).get(258, 8)) > 8)  # BitsPerSample
    except Image.DecompressionBombError:
        return False
    except OSError:  # Pillow does not open float RGB, which OpenCV does
        return suffix != ".png"


def decode(path: Path, kind: str, sensor: Sensor) -> np.ndarray:
    """The srgb and synthetic kinds take 8 bits of a picture; all else becomes float32 in 0..1."""
    suffix = path.suffix.lower()
    try:
        if suffix in CAMERA:
            return from_array(_developed(path), kind, Sensor(), path)
        if suffix == ".npy":
            return from_array(np.load(path, allow_pickle=False), kind, sensor, path)
        if suffix in HEADERLESS:
            return from_array(_headerless(path, sensor), kind, sensor, path)
        if not is_display(kind) and (is_raw(path) or (sensor.order and suffix in PICTURES)):
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
            array = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), flags))
            if array.ndim == 3 or not sensor.order:
                array = np.broadcast_to(np.atleast_3d(array), (*array.shape[:2], 3))[..., ::-1]
            return from_array(array, kind, sensor, path)
    except raysearch.InputError:
        raise
    except (OSError, EOFError, ValueError, rawpy.LibRawError, cv2.error) as error:
        raise Unreadable from error
    try:
        return from_array(next(raysearch.read_images(path))[1], kind, sensor, path)
    except raysearch.InputError as error:
        raise Unreadable from error


def is_display(kind: str) -> bool:
    """Whether a kind's files are ordinary pictures."""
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
    """Bilinear. Mirroring about the edge pixel keeps the pattern going."""
    planes = np.zeros((3, *mosaic.shape), np.float32)
    for place, colour in enumerate(order):
        row, column = divmod(place, 2)
        planes["rgb".index(colour), row::2, column::2] = mosaic[row::2, column::2]
    kernels = (_RED_BLUE, _GREEN, _RED_BLUE)
    return np.stack([cv2.filter2D(p, -1, k) for p, k in zip(planes, kernels, strict=True)], 2)


def _developed(path: Path) -> np.ndarray:
    """Demosaiced and upright, between the file's own levels, in the sensor's own colours."""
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
