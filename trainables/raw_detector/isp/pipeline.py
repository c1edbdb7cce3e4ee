"""One chain of filters for all images: the `none`, `fixed` and `learned` ISPs."""

import math
from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..labelled.unprocess import BLUE_GAIN, RED_GAIN, colour_matrices
from .filters import FILTERS, Recipe, luminance

STANDARD = ("denoise", "white_balance", "exposure", "colour_matrix", "gamma", "contrast")
_FINISHING = ("tone", "saturation", "desaturate", "sharpen")
_DAYLIGHT = (sum(RED_GAIN) / 2, 1.0, sum(BLUE_GAIN) / 2)
_DENOISE, _METERED_TO = 0.01, 0.6


class Pipeline(nn.Module):
    """A chain of filters that starts as a camera's standard pipeline, with the rest near idle."""

    daylight: Tensor

    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        starts = _starts()
        self.order = [name for name in (*STANDARD, *_FINISHING) if name in names]
        self.outputs = nn.ParameterDict({name: starts[name] for name in self.order})
        self.register_buffer("daylight", torch.tensor(_DAYLIGHT))

    def forward(self, images: Tensor) -> tuple[Tensor, list[Recipe]]:
        settings = {}
        for name in self.order:
            setting = FILTERS[name].bound(self.outputs[name].expand(len(images), -1))
            # These two are corrections to what a camera sets by itself.
            if name == "white_balance":
                setting = setting * self.daylight
            elif name == "exposure":
                setting = setting + _metered(images.detach())
            images, settings[name] = FILTERS[name].apply(images, setting).clamp(0, 1), setting
        return images, [
            [(n, p[i].detach()) for n, p in settings.items()] for i in range(len(images))
        ]

    def process(self, images: Tensor) -> Tensor:
        return self(images)[0]


def _metered(images: Tensor) -> Tensor:
    """Return the stops that put the brightest of 16 x 16 zones a little under white."""
    brightest = F.adaptive_avg_pool2d(luminance(images), 16).amax((2, 3))
    return (_METERED_TO / brightest.clamp_min(1e-3)).log2()


def _starts() -> dict[str, Tensor]:
    """Return the outputs that each filter's `bound` turns into the standard settings."""
    camera = colour_matrices().sum(0)
    to_srgb = torch.linalg.inv(camera / camera.sum(1, keepdim=True))
    # Rows are scaled to sum to 1 in the filter, so half the matrix serves, well within its bounds.
    matrix = (to_srgb / 4).atanh() - math.atanh(0.5) * torch.eye(3)
    single = {
        "denoise": math.log(_DENOISE / (1 - _DENOISE)),
        "gamma": math.atanh(-math.log(2.2) / math.log(3)),
        "contrast": math.atanh(0.7),
    }
    starts = {
        name: torch.full((kind.size,), float(single.get(name, kind.gentle)))
        for name, kind in FILTERS.items()
    }
    return starts | {"colour_matrix": matrix.flatten()}
