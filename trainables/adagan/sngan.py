"""The SNGAN generator, at any width and size."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .generator import Generator
from .layers import AdaptedNorm, ScaleShift, UpBlock

_EPS = 2e-5


class SNGAN(Generator):
    """The SNGAN generator.

    `widths` are the channels of the stem and of each block; every block doubles `bottom`.
    """

    family = "SNGAN"

    def __init__(
        self, latent: int, widths: Sequence[int], bottom: int = 4, classes: int = 0
    ) -> None:
        blocks = (
            UpBlock(AdaptedNorm(a, _EPS, classes), AdaptedNorm(b, _EPS, classes))
            for a, b in pairwise(widths)
        )
        super().__init__(latent, widths, blocks, bottom, _EPS)
        self.latent, self.classes = latent, classes
        self.size = bottom * 2 ** (len(widths) - 1)

    def forward(self, z: Tensor) -> Tensor:
        h = self.first_map(z)
        for block in self.blocks:
            h = block(h, None)
        return self.image(h)

    def regulariser(self) -> Tensor:
        sites = [module for module in self.modules() if isinstance(module, ScaleShift)]
        if sites[0].standardised:  # standardising already fixes their spread
            return self.adapt.scale.new_zeros(())
        return torch.stack([site.drift() for site in sites]).sum()
