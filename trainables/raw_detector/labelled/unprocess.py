"""Makes dark, noisy RAW from sRGB, in batches, after Brooks et al. (CVPR 2019)."""

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..spec import Params

_XYZ_TO_CAMERAS = (
    ((1.0234, -0.2969, -0.2266), (-0.5625, 1.6328, -0.0469), (-0.0703, 0.2188, 0.6406)),
    ((0.4913, -0.0541, -0.0202), (-0.613, 1.3513, 0.2906), (-0.1564, 0.2151, 0.7183)),
    ((0.838, -0.263, -0.0639), (-0.2887, 1.0725, 0.2496), (-0.0627, 0.1427, 0.5438)),
    ((0.6596, -0.2079, -0.0562), (-0.4782, 1.3016, 0.1933), (-0.097, 0.1581, 0.5181)),
)
_RGB_TO_XYZ = (
    (0.4124564, 0.3575761, 0.1804375),
    (0.2126729, 0.7151522, 0.0721750),
    (0.0193339, 0.1191920, 0.9503041),
)
RED_GAIN, BLUE_GAIN, _SHOT, _DARK = (1.9, 2.4), (1.5, 1.9), (1e-4, 0.012), (0.1, 0.3)


class Shots(NamedTuple):
    """The randomly drawn camera settings for N images."""

    matrix: Tensor
    gains: Tensor
    brightness: Tensor
    shot: Tensor
    read: Tensor


def colour_matrices() -> Tensor:
    """Return the matrices from linear sRGB to four cameras, before their rows are scaled."""
    return torch.tensor(_XYZ_TO_CAMERAS) @ torch.tensor(_RGB_TO_XYZ)


class Camera(nn.Module):
    """A simulated camera. It unprocesses the synthetic kinds, and darkens or adds noise to any."""

    matrices: Tensor

    def __init__(self, kind: str, params: Params) -> None:
        super().__init__()
        self.synthetic = kind.startswith("synthetic")
        light = params.brightness or (_DARK if self.synthetic else 1)
        self.light = light if isinstance(light, tuple) else (light, light)
        self.noise = params.noise or ("log" if self.synthetic else "off")
        self.register_buffer("matrices", colour_matrices())

    def forward(self, pixels: Tensor) -> Tensor:
        """Expose a training batch, N x H x W x 4, under new draws, as N x 3 x H x W."""
        planes, count = as_planes(pixels.to(self.matrices.device, non_blocking=True)), len(pixels)
        images, device = planes[:, :3], planes.device
        shots = self.shots(
            torch.rand(count, 8, device=device), torch.randn(count, 2, device=device)
        )
        grain = None if self.noise == "off" else torch.randn_like(images)
        return self.expose(images, shots, grain) * (planes[:, 3:] > 0.5)

    def fixed(self, pixels: Tensor, names: Sequence[str]) -> Tensor:
        """Expose each image under its own fixed draws, whatever its batch, padding or device."""
        planes, draws = as_planes(pixels), []
        inside, grain = planes[:, 3:] > 0.5, torch.zeros(len(pixels), 3, *pixels.shape[1:3])
        for name, mask, noise in zip(names, inside[:, 0].cpu(), grain, strict=True):
            own = torch.Generator().manual_seed(zlib.crc32(ascii(name).encode()))
            draws.append((torch.rand(8, generator=own), torch.randn(2, generator=own)))
            if self.noise != "off":
                noise[:, mask] = torch.randn(3, int(mask.sum()), generator=own)
        device = self.matrices.device
        shots = self.shots(*(torch.stack(part).to(device) for part in zip(*draws, strict=True)))
        images = planes[:, :3].to(device)
        return self.expose(images, shots, grain.to(device)) * inside.to(device)

    def shots(self, uniform: Tensor, normal: Tensor) -> Shots:
        """Make camera settings from N x 8 uniform and N x 2 normal draws."""

        def between(bounds: tuple[float, float], column: int) -> Tensor:
            return bounds[0] + (bounds[1] - bounds[0]) * uniform[:, column]

        matrix = (self.matrices * (uniform[:, :4, None, None] + 1e-8)).sum(1)
        red, blue = between(RED_GAIN, 4), between(BLUE_GAIN, 5)
        gains = torch.stack([1 / red, torch.ones_like(red), 1 / blue], 1)
        if self.noise == "log":
            shot = between((math.log(_SHOT[0]), math.log(_SHOT[1])), 7).exp()
        else:
            shot = between((self.noise,) * 2 if isinstance(self.noise, float) else _SHOT, 7)
        return Shots(
            matrix=matrix / matrix.sum(2, keepdim=True),
            gains=gains * (0.8 + 0.1 * normal[:, :1]),
            brightness=between(self.light, 6),
            shot=shot,
            read=(2.18 * shot.log() + 1.2 + 0.26 * normal[:, 1]).exp(),
        )

    def expose(self, images: Tensor, shots: Shots, grain: Tensor | None) -> Tensor:
        """Darken images and add noise. `grain` is standard normal noise of their shape."""
        light, shot, read = (value[:, None, None, None] for value in shots[2:])
        images = (unprocess(images, shots) if self.synthetic else images) * light
        if self.noise != "off" and grain is not None:
            images = images + grain * (shot * images + read).sqrt()
        return images.clamp(0, 1)


def unprocess(images: Tensor, shots: Shots) -> Tensor:
    x = 0.5 - torch.sin(torch.asin(1 - 2 * (0.9 * images)) / 3)  # undoes the tone curve
    x = torch.einsum("nij,njhw->nihw", shots.matrix, x.clamp_min(1e-8) ** 2.2)
    gains = shots.gains[:, :, None, None]
    highlights = ((x.mean(1, keepdim=True) - 0.9).clamp_min(0) / 0.1) ** 2
    return (x * torch.maximum(highlights + (1 - highlights) * gains, gains)).clamp(0, 1)


def as_planes(pixels: Tensor) -> Tensor:
    planes = pixels.permute(0, 3, 1, 2).contiguous()
    return planes / 255 if planes.dtype == torch.uint8 else planes
