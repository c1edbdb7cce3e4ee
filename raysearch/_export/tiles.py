"""Draws kernels and feature maps as grey pictures."""

from collections.abc import Iterator

import numpy as np

PAGE = 128


def to_grey(values: np.ndarray) -> np.ndarray:
    """Scales values by their own range to 0..255, truncating. A constant gives zeros."""
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    span = np.ptp(values)
    return ((values - values.min()) / (span or 1) * 255).astype(np.uint8)


def kernel_planes(weight: np.ndarray, limit: int) -> np.ndarray:
    """Returns the first of a convolution's out x in planes, each scaled on its own."""
    return np.stack([to_grey(plane) for plane in weight.reshape(-1, *weight.shape[-2:])[:limit]])


def pages(planes: np.ndarray, side: int = PAGE) -> Iterator[tuple[str, np.ndarray]]:
    """Lays out grey planes row by row, each with a black gutter below and to its right.

    A page is named by its first index and that plus its capacity. It grows if a plane needs it to.
    """
    cells = np.pad(planes.reshape(-1, *planes.shape[-2:]), ((0, 0), (0, 1), (0, 1)))
    height, width = cells.shape[1:]
    rows, columns = max(1, side // height), max(1, side // width)
    for first in range(0, len(cells), rows * columns):
        page = np.zeros((rows * columns, height, width), np.uint8)
        part = cells[first : first + len(page)]
        page[: len(part)] = part
        tiled = page.reshape(rows, columns, height, width).swapaxes(1, 2)
        yield f"{first}-{first + len(page)}", tiled.reshape(rows * height, columns * width)
