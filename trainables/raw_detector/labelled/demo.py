"""The data of a study that was given none: shapes drawn on crops of photographs."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ...data import to_bytes
from ...photographs import photograph

_CORNERS = {"disc": 32, "square": 4, "triangle": 3}
_BACKGROUNDS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg")
_SIDE = 192


def demo_data() -> dict[str, Any]:
    """Make the data, in the form that a user's data function returns."""
    random = np.random.default_rng(0)
    photographs = [to_bytes(photograph(name, 2 * _SIDE)[None])[0].numpy() for name in _BACKGROUNDS]
    counts = {"train": 200, "val": 48, "test": 48}
    splits = {
        split: [_scene(photographs[i % len(photographs)], random) for i in range(count)]
        for split, count in counts.items()
    }
    return {**splits, "names": list(_CORNERS)}


def _scene(background: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    top, left = (random.integers(side - _SIDE) for side in background.shape[:2])
    image = Image.fromarray(background[top : top + _SIDE, left : left + _SIDE])
    labels = []
    for cell in random.permutation(9)[: random.integers(2, 6)]:  # of a 3 x 3 grid, so none hides
        label = random.integers(len(_CORNERS))
        corners = list(_CORNERS.values())[label]
        centre = (np.array(divmod(cell, 3)) + random.uniform(0.45, 0.55, 2)) / 3
        angles = 2 * np.pi * (np.arange(corners) / corners + random.random())
        points = centre + random.uniform(0.08, 0.15) * np.stack([np.cos(angles), np.sin(angles)], 1)
        colour = tuple(random.permutation([random.integers(180, 256), *random.integers(0, 256, 2)]))
        ImageDraw.Draw(image).polygon((points * _SIDE).ravel().tolist(), colour, "black")
        low, high = points.min(0), points.max(0)
        labels.append([label, *(low + high) / 2, *(high - low)])
    return np.array(image), np.array(labels)
