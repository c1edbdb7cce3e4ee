"""Lays images side by side, for a report."""

import torch.nn.functional as F
from torch import Tensor
from torchvision.utils import make_grid

_PREVIEW_SIDE = 96


def grid(images: Tensor, columns: int) -> Tensor:
    """Tile images in -1..1 into one picture in 0..1, and enlarge small ones."""
    zoom = max(1, _PREVIEW_SIDE // images.shape[-1])
    images = F.interpolate(images / 2 + 0.5, scale_factor=float(zoom), mode="bicubic").clamp(0, 1)
    return make_grid(images, columns, pad_value=1)
