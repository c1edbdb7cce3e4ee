"""Measures samples against real images, with nothing that a trial can change."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..features import Features

_SIDES = (64, 224)
_GRID, _THUMBNAIL = 4, 24
# A sample copies when its nearest training image is this much nearer than the next.
_COPY_RATIO = 0.6


class Scorer:
    def __init__(self, network: str, train: Tensor, held_out: Tensor) -> None:
        self._features = Features(network, "deep").to(train.device)
        self._held_out = self._embed(held_out) if len(held_out) else None
        self._train = _thumbnails(train)
        self._spread = torch.pdist(self._train).mean()
        self._spacing = torch.cdist(self._train, self._train).kthvalue(2).values.median()

    def __call__(self, samples: Tensor) -> dict[str, float]:
        small = _thumbnails(samples)
        nearest, second = torch.cdist(small, self._train).topk(2, largest=False).values.T
        scores = {
            "diversity": torch.pdist(small).mean() / self._spread,
            "novelty": nearest.median() / self._spacing,
            "copies": (nearest < _COPY_RATIO * second).float().mean(),
        }
        if self._held_out is not None:
            scores["kid"] = kernel_distance(self._embed(samples), self._held_out)
        return {name: score.item() for name, score in scores.items()}

    @torch.no_grad()
    def _embed(self, images: Tensor) -> Tensor:
        """Late features on a coarse grid: averaged over the image, they reward mere sharpness."""
        side = min(max(images.shape[-1], _SIDES[0]), _SIDES[1])
        parts = [
            self._features(F.interpolate(part, side, mode="bilinear", antialias=True))[0]
            for part in images.split(16)
        ]
        return F.adaptive_avg_pool2d(torch.cat(parts), _GRID).flatten(1).double()


def kernel_distance(samples: Tensor, real: Tensor) -> Tensor:
    """The unbiased squared MMD under the kernel -|a - b|, in units of the real images' spread.

    A bounded kernel saturates far from the data, where it then prefers whatever is most varied.
    """
    spread = torch.pdist(real).mean()
    return (2 * torch.cdist(samples, real).mean() - torch.pdist(samples).mean()) / spread - 1


def _thumbnails(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images, _THUMBNAIL).flatten(1).double()
