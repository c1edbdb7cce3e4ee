"""Lays images side by side, for a report."""

import torch.nn.functional as F
from torch import Tensor
from torchvision.utils import make_grid

from .data import to_bytes

_PREVIEW_SIDE = 96


def grid(images: Tensor, columns: int) -> Tensor:
    """Tile images in -1..1 into one picture in 0..1, and enlarge small ones."""
    zoom = max(1, _PREVIEW_SIDE // images.shape[-1])
    # Bytes are enlarged several times faster than floats.
    small = to_bytes(images).cpu().contiguous().permute(0, 3, 1, 2)
    large = F.interpolate(small, scale_factor=float(zoom), mode="bicubic", antialias=True)
    return make_grid(large, columns, pad_value=255) / 255
