"""The distance between two sets of images, in the late features of a pretrained network."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SIDES, _GRID, _AT_ONCE = (64, 224), 4, 16


class Embedder(nn.Module):
    """Maps images in -1..1 to features on a coarse grid: N x C x 4 x 4."""

    def __init__(self, network: str) -> None:
        from .features import Features  # `raysearch distance` does not wait for timm

        super().__init__()
        self.features = Features(network, "deep")

    def forward(self, images: Tensor) -> Tensor:
        return embed(images, lambda part: self.features(part)[0])


@torch.no_grad()
def embed(images: Tensor, network: Callable[[Tensor], Tensor]) -> Tensor:
    """Run a network on images at a size that suits it, and pool its feature maps to the grid."""
    side = min(max(images.shape[-1], _SIDES[0]), _SIDES[1])
    # A GPU waits for launches unless a pass is large. A CPU is fastest within its cache.
    at_once = _AT_ONCE * (_SIDES[1] // side) ** 2 if images.is_cuda else _AT_ONCE
    parts = [
        network(F.interpolate(part, side, mode="bilinear", antialias=True))
        for part in images.split(at_once)
    ]
    return F.adaptive_avg_pool2d(torch.cat(parts), _GRID).double()


def kernel_distance(samples: Tensor, real: Tensor) -> Tensor:
    """Return the unbiased squared MMD under the kernel -|a - b|, over the real images' spread.

    A bounded kernel saturates far from the data, where it then prefers whatever is most varied.
    """
    spread = torch.pdist(real).mean()
    return (2 * torch.cdist(samples, real).mean() - torch.pdist(samples).mean()) / spread - 1
