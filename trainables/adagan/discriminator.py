"""The patch discriminator and its two losses."""

import math
from itertools import pairwise, product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_PENALTY = 1000


class DepthwiseHalving(nn.Conv2d):
    """A depthwise 3x3 convolution of stride 2, written as nine shifted products.

    The penalty needs its second derivative, which torch computes one channel at a time.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, stride=2, padding=1, groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        (height, width), padded, out = x.shape[2:], F.pad(x, (1, 1, 1, 1)), self.bias[:, None, None]
        for i, j in product(range(3), repeat=2):
            shifted = padded[:, :, i : i + height : 2, j : j + width : 2]
            out = torch.addcmul(out, shifted, self.weight[:, :, i, j, None])
        return out


class PatchDiscriminator(nn.Module):
    """A discriminator with one logit for each patch, on a map of 1/16 the image's side."""

    def __init__(self, wasserstein: bool) -> None:
        super().__init__()
        self.wasserstein = wasserstein
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((3, 32, 64, 128, 256)):
            dense = nn.Conv2d(inputs, outputs, 3, padding=1)
            depthwise = DepthwiseHalving(outputs)
            for conv in (dense, depthwise):
                # The reference's framework counts every input channel in a depthwise fan-in too.
                nn.init.normal_(conv.weight, std=3 * math.sqrt(2 / (9 * conv.in_channels)))
                assert conv.bias is not None
                nn.init.zeros_(conv.bias)
                layers += [conv, nn.LeakyReLU(0.2)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(256, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)

    def generator_loss(self, fakes: Tensor) -> Tensor:
        logits = self(fakes)
        return logits.mean() if self.wasserstein else F.softplus(-logits).mean()

    def loss(self, reals: Tensor, fakes: Tensor, share: float = 1.0) -> Tensor:
        """The loss of images that make up `share` of a batch, with its gradient penalty."""
        reals = reals.detach().requires_grad_()
        real, fake = self(reals), self(fakes.detach())
        if self.wasserstein:
            loss = share * (real.mean() - fake.mean())
        else:
            loss = share * (F.softplus(-real).mean() + F.softplus(fake).mean())
        (slope,) = torch.autograd.grad(loss, reals, create_graph=True)
        return loss + share * _PENALTY * slope.square().sum((1, 2, 3)).mean()
