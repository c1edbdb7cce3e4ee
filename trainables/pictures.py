"""Lays images side by side, for a report."""

import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torchvision.transforms.functional import to_tensor
from torchvision.utils import make_grid

from .data import to_bytes

_PREVIEW_SIDE, _HEADING = 96, 32


def grid(images: Tensor, columns: int) -> Tensor:
    """Tile images in -1..1 into one picture in 0..1, and enlarge small ones."""
    zoom = max(1, _PREVIEW_SIDE // images.shape[-1])
    # Bytes are enlarged several times faster than floats.
    small = to_bytes(images).cpu().contiguous().permute(0, 3, 1, 2)
    large = F.interpolate(small, scale_factor=float(zoom), mode="bicubic", antialias=True)
    return make_grid(large, columns, pad_value=255) / 255


def side_by_side(pictures: dict[str, Tensor]) -> Tensor:
    """Join pictures of one height, each under its name."""
    columns: list[Tensor] = []
    for name, picture in pictures.items():
        heading = Image.new("RGB", (picture.shape[2], _HEADING), "white")
        ImageDraw.Draw(heading).text((2, 0), name, "black", ImageFont.load_default(0.75 * _HEADING))
        column = torch.cat([to_tensor(heading), picture], 1)
        columns.append(F.pad(column, (_HEADING // 2 if columns else 0, 0), value=1))
    return torch.cat(columns, 2)
