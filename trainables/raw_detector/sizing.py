"""Fits the size of the pictures to the smallest objects in the data's labels."""

import math

import numpy as np

from ..files import some_of
from .detectors.yolo_loss import STRIDES
from .labelled.catalogue import Catalogue
from .spec import Params

# A box that spans less than two cells of the detector's finest grid is seldom found.
_LEAST_PIXELS = 2 * STRIDES[0]


def sized(params: Params, catalogue: Catalogue) -> Params:
    """Replace a range of sizes with the smallest in it that suits every class."""
    if isinstance(params.size, int):
        return params
    low, high = params.size
    needed = max(_sizes_needed(catalogue).values(), default=low)
    return params.model_copy(update={"size": min(max(needed, low), high)})


def about_size(params: Params, catalogue: Catalogue) -> list[str]:
    """Say which size was chosen, and which classes are too small at it."""
    size, needed = sized(params, catalogue).side, _sizes_needed(catalogue)
    lines = []
    if not isinstance(params.size, int):
        lines.append(f"Pictures are scaled to {size} pixels, by the size of the labelled objects.")
    if small := sorted((n for n in needed if needed[n] > size), key=lambda name: -needed[name]):
        enough = needed[small[0]]
        lines.append(
            f"At {size} pixels, most boxes of these classes are under {_LEAST_PIXELS} pixels wide, "
            f"and many will be missed: {some_of(small)}. To find them, add params.size={enough}. "
            f"A step then has {(enough / size) ** 2:.1f} times the pixels."
        )
    return lines


def _sizes_needed(catalogue: Catalogue) -> dict[str, int]:
    """Return, for each class, the size at which its median training box is large enough.

    A box counts as a square of its area. Enlarging adds no detail, so no size exceeds the images'.
    """
    items = catalogue.splits["train"]
    labels = np.concatenate([item.boxes[:, 0] for item in items]).astype(int)
    sizes = []
    for item in items:
        long = max(item.height, item.width)
        areas = (item.boxes[:, 3:] - item.boxes[:, 1:3]).prod(1) * item.height * item.width
        sizes.append(long * _LEAST_PIXELS / np.sqrt(areas).clip(_LEAST_PIXELS))
    each, step = np.concatenate(sizes), STRIDES[-1]
    return {
        catalogue.names[label]: step * math.ceil(round(np.median(each[labels == label])) / step)
        for label in np.unique(labels)
    }
