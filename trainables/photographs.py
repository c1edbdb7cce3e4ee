"""Views of the public-domain photographs in scikit-image: the demos' data and the starter's."""

from importlib.resources import files

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

DEMO = "coffee.png"
# Each is CC0 or in the public domain, according to scikit-image's documentation of it.
STARTER = (
    "astronaut.png",
    "chelsea.png",
    "rocket.jpg",
    "hubble_deep_field.jpg",
    "retina.jpg",
    "ihc.png",
    "camera.png",
    "coins.png",
    "brick.png",
    "gravel.png",
)


def photograph(name: str, short_side: int) -> Tensor:
    """Load one photograph as 3 x H x W in -1..1."""
    with (files("skimage") / "data" / name).open("rb") as file:
        image = Image.open(file).convert("RGB")
    scale = short_side / min(image.size)
    image = image.resize(
        (round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS
    )
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 127.5 - 1


def views(image: Tensor, size: int, centre: Tensor, side: Tensor, angle: Tensor) -> Tensor:
    """Cut square crops. `centre` (N x 2, from the middle) and `side` are in half short sides."""
    height, width = image.shape[1:]
    cos, sin = side * angle.cos(), side * angle.sin()
    theta = torch.stack([cos, -sin, centre[:, 0], sin, cos, centre[:, 1]], 1).view(-1, 2, 3)
    theta = theta * torch.tensor([min(height, width) / width, min(height, width) / height])[:, None]
    # Sampling at twice the size and averaging keeps fine texture from aliasing.
    grid = F.affine_grid(theta, [len(side), 3, 2 * size, 2 * size], align_corners=False)
    crops = F.grid_sample(
        image.expand(len(side), -1, -1, -1), grid, padding_mode="reflection", align_corners=False
    )
    return F.avg_pool2d(crops, 2)


def demo_images(size: int, count: int = 40, seed: int = 0) -> Tensor:
    """Make views of an espresso cup that differ in place, zoom, tilt and light."""
    draw = torch.rand(count, 6, generator=torch.Generator().manual_seed(seed)) * 2 - 1
    centre = torch.tensor([-0.03, -0.08]) + 0.08 * draw[:, :2]
    images = views(
        photograph(DEMO, 3 * size), size, centre, 0.92 + 0.12 * draw[:, 2], 0.35 * draw[:, 3]
    )
    warmth = 1 + 0.1 * draw[:, 4, None] * torch.tensor([1.0, 0.0, -1.0])
    light = (0.95 + 0.15 * draw[:, 5, None]) * warmth
    return ((images + 1) * light[:, :, None, None] - 1).clamp(-1, 1)


def demo_domains(size: int, count: int = 120) -> tuple[Tensor, Tensor]:
    """Make crops of colour photographs, and other crops toned like old prints, in 0..1."""
    noise, domains = torch.Generator().manual_seed(0), []
    pictures = [
        photograph(name, 3 * size) for name in ("astronaut.png", "chelsea.png", DEMO, "rocket.jpg")
    ]
    for _ in range(2):
        draws = (torch.rand(count, 4, generator=noise) * 2 - 1).chunk(len(pictures))
        crops = [
            views(picture, size, 0.45 * draw[:, :2], 0.45 + 0.1 * draw[:, 2], 0.3 * draw[:, 3])
            for picture, draw in zip(pictures, draws, strict=True)
        ]
        domains.append(torch.cat(crops) / 2 + 0.5)
    grey = domains[1].mean(1, keepdim=True)
    return domains[0], grey ** torch.tensor([0.6, 0.85, 1.3]).view(3, 1, 1)
