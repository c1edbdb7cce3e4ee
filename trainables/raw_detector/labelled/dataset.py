"""Resizes, caches, pads and augments the images of every kind of data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...cache import cached_array, stamp
from ..spec import Params
from .catalogue import Item

_TRANSLATE, _SCALE, _HSV = 0.1, 0.5, np.array([0.015, 0.7, 0.4], np.float32)
_MIN_SIDE, _MIN_VISIBLE = 2, 0.1


class Sample(NamedTuple):
    """One image with its boxes, resized and padded."""

    pixels: np.ndarray
    """H x W x 4: RGB, and a plane that is 0 on the padding."""
    boxes: np.ndarray
    """n x 5: class, x0, y0, x1, y1, in pixels."""


class DetectionSet:
    """The samples of one split, augmented if it is for training."""

    def __init__(self, items: Sequence[Item], kind: str, params: Params, training: bool) -> None:
        self.items, self.kind, self.size, self._params = items, kind, params.side, params
        options, varied = params.loader, training and kind != "rod"
        self.rect = options.rect and not (training and options.image_weights)
        self.augment = varied and options.augment
        usual = self.augment and kind in ("srgb", "real") and not self.rect
        self.mosaic = usual if options.mosaic is None else varied and options.mosaic
        self._ram = None
        if options.cache == "ram":
            self._ram = [self.resized(index) for index in range(len(items))]

    def __len__(self) -> int:
        return len(self.items)

    def sample(self, index: int, shape: tuple[int, int], random: np.random.Generator) -> Sample:
        if self.mosaic:
            sample = self._mosaic([index, *random.integers(len(self), size=3)], random)
        else:
            image = self.resized(index)
            canvas = np.zeros((*shape, 4), image.dtype)
            boxes = _paste(canvas, image, self.items[index].boxes, *padding(image.shape, shape))
            sample = Sample(canvas, boxes)
        if self.augment or self.mosaic:
            sample = _warped(sample, shape, random, self.augment)
        if self.augment:
            sample.pixels[..., :3] = _recoloured(sample.pixels[..., :3], random)
            sample = _flipped(sample) if random.random() < 0.5 else sample
        return sample

    def resized(self, index: int) -> np.ndarray:
        if self._ram:
            return self._ram[index]
        item = self.items[index]

        def made() -> np.ndarray:
            return fit(item.load(), self.size, self.augment)

        if self._params.loader.cache != "disk" or item.path is None:
            return made()
        name = stamp([item.path], self.kind, self._params.raw, self.size, self.augment)
        return cached_array("resized", name, made)

    def _mosaic(self, indices: Sequence[int], random: np.random.Generator) -> Sample:
        """Join four images that meet at a random point of a canvas twice the size."""
        images = [self.resized(index) for index in indices]
        canvas = np.zeros((2 * self.size, 2 * self.size, 4), images[0].dtype)
        x, y = random.integers(self.size // 2, 3 * self.size // 2, 2)
        boxes = []
        for corner, (index, image) in enumerate(zip(indices, images, strict=True)):
            left = x if corner % 2 else x - image.shape[1]
            top = y if corner // 2 else y - image.shape[0]
            boxes.append(_paste(canvas, image, self.items[index].boxes, left, top))
        return Sample(canvas, np.concatenate(boxes))


def fitted(height: int, width: int, size: int) -> tuple[int, int]:
    """Return the shape in which the long side is `size`. The other side is rounded up."""
    long = max(height, width)
    return math.ceil(height * size / long), math.ceil(width * size / long)


def fit(image: np.ndarray, size: int, augment: bool = False) -> np.ndarray:
    height, width = fitted(image.shape[0], image.shape[1], size)
    smooth = cv2.INTER_AREA if max(image.shape[:2]) > size and not augment else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=smooth)


def padding(inner: Sequence[int], outer: Sequence[int]) -> tuple[int, int]:
    """Return the padding on the left and at the top."""
    return (outer[1] - inner[1]) // 2, (outer[0] - inner[0]) // 2


def quad(four: Sequence[Sample], random: np.random.Generator) -> Sample:
    """Enlarge the first sample to twice its size, or tile all four column by column."""
    if random.random() < 0.5:
        return Sample(cv2.resize(four[0].pixels, None, fx=2, fy=2), _moved(four[0].boxes, 2, 0, 0))
    height, width = four[0].pixels.shape[:2]
    columns = [np.vstack([sample.pixels for sample in pair]) for pair in (four[:2], four[2:])]
    boxes = [_moved(s.boxes, 1, i // 2 * width, i % 2 * height) for i, s in enumerate(four)]
    return Sample(np.hstack(columns), np.concatenate(boxes))


def _moved(boxes: np.ndarray, scale: float, x: float, y: float) -> np.ndarray:
    return boxes * [1, scale, scale, scale, scale] + [0, x, y, x, y]


def _paste(
    canvas: np.ndarray, image: np.ndarray, boxes: np.ndarray, left: int, top: int
) -> np.ndarray:
    """Draw as much of the image as fits, and return its boxes on the canvas."""
    height, width = image.shape[:2]
    area = canvas[max(top, 0) : top + height, max(left, 0) : left + width]
    area[..., :3] = image[max(-top, 0) :, max(-left, 0) :][: area.shape[0], : area.shape[1]]
    area[..., 3] = 255 if canvas.dtype == np.uint8 else 1
    return _moved(boxes * [1, width, height, width, height], 1, left, top)


def _warped(
    sample: Sample, shape: tuple[int, int], random: np.random.Generator, jitter: bool
) -> Sample:
    """Scale and shift the middle of a sample. Boxes that are nearly gone are dropped."""
    strength = 1 if jitter else 0
    scale = 1 + strength * random.uniform(-_SCALE, _SCALE)
    centre = np.array(shape[::-1]) * (0.5 + strength * random.uniform(-_TRANSLATE, _TRANSLATE, 2))
    x, y = centre - scale * np.array(sample.pixels.shape[1::-1]) / 2
    half = (scale - 1) / 2  # OpenCV counts from the first pixel's centre, boxes from its corner
    matrix = np.array([[scale, 0, x + half], [0, scale, y + half]])
    pixels = cv2.warpAffine(sample.pixels, matrix, shape[::-1])
    whole, boxes = _moved(sample.boxes, scale, x, y), sample.boxes.copy()
    boxes[:, 1:] = boxes[:, 1:].clip(0, sample.pixels.shape[1::-1] * 2)
    boxes = _moved(boxes, scale, x, y)
    boxes[:, 1:] = boxes[:, 1:].clip(0, shape[::-1] * 2)
    sides, before = boxes[:, 3:] - boxes[:, 1:3], whole[:, 3:] - whole[:, 1:3]
    kept = (sides > _MIN_SIDE).all(1) & (sides.prod(1) > _MIN_VISIBLE * before.prod(1))
    return Sample(pixels, boxes[kept])


def _recoloured(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Jitter hue, saturation and value, in floats so that RAW loses no bits."""
    top = 255 if image.dtype == np.uint8 else 1
    hsv = cv2.cvtColor(image.astype(np.float32) / top, cv2.COLOR_RGB2HSV)
    hue, *gains = random.uniform(-1, 1, 3) * _HSV
    hsv[..., 0] = (hsv[..., 0] + 360 * hue) % 360
    for channel, gain in enumerate(gains, 1):
        hsv[..., channel] = np.minimum(hsv[..., channel] * np.float32(1 + gain), 1)
    image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB).clip(0, 1) * top
    return image.round() if top > 1 else image


def _flipped(sample: Sample) -> Sample:
    boxes = sample.boxes.copy()
    boxes[:, [1, 3]] = sample.pixels.shape[1] - sample.boxes[:, [3, 1]]
    return Sample(sample.pixels[:, ::-1], boxes)
