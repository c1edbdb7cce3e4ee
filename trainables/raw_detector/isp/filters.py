"""The ten differentiable filters of AdaptiveISP (Wang et al., NeurIPS 2024).

Each takes N x 3 x H x W images in 0..1 and N x k settings. Results are not yet clipped.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

_WINDOW, _PATCH, _TONES = 11, 5, 8


@dataclass(frozen=True)
class Filter:
    """One differentiable stage of the ISP."""

    apply: Callable[[Tensor, Tensor], Tensor]
    bound: Callable[[Tensor], Tensor]
    """Maps a network's N x `size` outputs to the settings."""
    size: int
    cost: float
    gentle: float = 0.0
    """An output at which it does next to nothing, and from which training starts."""


def luminance(x: Tensor) -> Tensor:
    return 0.27 * x[:, :1] + 0.67 * x[:, 1:2] + 0.06 * x[:, 2:]


def _between(low: float, high: float) -> Callable[[Tensor], Tensor]:
    return lambda u: low + (high - low) * (u.tanh() + 1) / 2


def _planes(p: Tensor) -> Tensor:
    return p[:, :, None, None]


def _exposure(x: Tensor, p: Tensor) -> Tensor:
    return x * 2 ** _planes(p)


def _gamma(x: Tensor, p: Tensor) -> Tensor:
    return (x.clamp_min(0.001).log() * _planes(p)).exp()


def _matrix_setting(u: Tensor) -> Tensor:
    """Map an output of 0 to the identity, so that no row starts with a sum near 0."""
    return _between(-2, 2)(u + math.atanh(0.5) * torch.eye(3, device=u.device).flatten())


def _colour_matrix(x: Tensor, p: Tensor) -> Tensor:
    sums = (matrix := p.unflatten(1, (3, 3))).sum(2, keepdim=True)
    guarded = torch.where(sums < 0, sums.clamp_max(-0.05), sums.clamp_min(0.05))
    return torch.einsum("nij,njhw->nihw", matrix / guarded, x)


def _box_sum(x: Tensor, side: int) -> Tensor:
    """Sum each side x side patch that lies within the image."""
    for axis in (2, 3):
        length = x.shape[axis] - side + 1
        x = sum((x.narrow(axis, i, length) for i in range(1, side)), x.narrow(axis, 0, length))
    return x


def _sharpen(x: Tensor, p: Tensor) -> Tensor:
    inner = x[..., 1:-1, 1:-1]
    detail = inner - (_box_sum(x, 3) + 4 * inner) / 13
    return x + (_planes(p) - 1) * F.pad(detail, (1, 1, 1, 1))


def _denoise(x: Tensor, p: Tensor) -> Tensor:
    """Denoise by non-local means."""
    (height, width), reach, margin = x.shape[2:], _WINDOW // 2, _PATCH // 2
    wide = F.pad(x, (reach + margin,) * 4, mode="reflect")
    grey = 0.299 * wide[:, :1] + 0.587 * wide[:, 1:2] + 0.114 * wide[:, 2:]
    centre, sharpness = grey[..., reach:-reach, reach:-reach], -1 / (_planes(p) + 1e-8)
    total, weights = x, torch.ones_like(x[:, :1])
    for top, left in product(range(_WINDOW), repeat=2):
        if (top, left) != (reach, reach):
            other = grey[..., top:, left:][..., : height + 2 * margin, : width + 2 * margin]
            squares = _box_sum((centre - other).square(), _PATCH)
            # The floors keep the root's gradient finite, and the weight out of slow subnormals.
            weight = (squares.clamp_min(1e-20).sqrt() * sharpness).clamp_min(-30).exp()
            shifted = wide[..., top + margin :, left + margin :][..., :height, :width]
            total, weights = total.addcmul(weight, shifted), weights + weight
    return total / weights


def _tone(x: Tensor, p: Tensor) -> Tensor:
    slopes = _planes(p * _TONES / p.sum(1, keepdim=True)).split(1, 1)
    parts = [slope * (x - i / _TONES).clamp(0, 1 / _TONES) for i, slope in enumerate(slopes)]
    return sum(parts[1:], parts[0])


def _contrast(x: Tensor, p: Tensor) -> Tensor:
    light = luminance(x).clamp(0, 1)
    # sin²(πL/2) is (1 - cos πL)/2, without the loss of digits in the dark.
    return x.lerp(x * torch.sin(math.pi / 2 * light).square() / (light + 1e-6), _planes(p))


def _saturation(x: Tensor, p: Tensor) -> Tensor:
    """Raise saturation, to which a channel's distance from the HSV value is proportional."""
    value, least = x.amax(1, keepdim=True), x.amin(1, keepdim=True)
    gained = 0.8 * least * (0.5 - (0.5 - value).abs())  # value x the rise in saturation
    # Grey has no hue, and stays grey.
    return x - _planes(p) * gained * (value - x) / (value - least).clamp_min(1e-4)


def _desaturate(x: Tensor, p: Tensor) -> Tensor:
    return x.lerp(luminance(x), _planes(p))


def _balance_setting(u: Tensor) -> Tensor:
    return F.pad(_between(-0.5, 0.5)(u[:, 1:]), (1, 0)).exp()  # red is held at 1


def _white_balance(x: Tensor, p: Tensor) -> Tensor:
    return x * _planes(p / (luminance(p) + 1e-5))


FILTERS = {
    "exposure": Filter(_exposure, _between(-3.5, 3.5), 1, 1.7),
    "gamma": Filter(_gamma, lambda u: (math.log(3) * u.tanh()).exp(), 1, 2.0),
    "colour_matrix": Filter(_colour_matrix, _matrix_setting, 9, 1.9),
    "sharpen": Filter(_sharpen, _between(0, 10), 1, 6.3, math.atanh(-0.8)),
    "denoise": Filter(_denoise, torch.sigmoid, 1, 10.0, -3),
    "tone": Filter(_tone, _between(0.5, 2), _TONES, 2.7),
    "contrast": Filter(_contrast, torch.tanh, 1, 2.1),
    "saturation": Filter(_saturation, torch.sigmoid, 1, 2.0, -3),
    "desaturate": Filter(_desaturate, torch.sigmoid, 1, 1.9, -3),
    "white_balance": Filter(_white_balance, _balance_setting, 3, 1.7),
}

Recipe = list[tuple[str, Tensor]]
"""The filters that one image was given, each with its settings."""


def replay(image: Tensor, recipe: Recipe) -> Tensor:
    """Apply a recipe to one 3 x H x W image of any size."""
    for name, setting in recipe:
        image = FILTERS[name].apply(image[None], setting[None])[0].clamp(0, 1)
    return image
