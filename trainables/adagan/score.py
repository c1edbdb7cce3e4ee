"""Measures samples against real images, with nothing that a trial can change."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..distances import Embedder, kernel_distance

_THUMBNAIL = 24
# A sample copies when its nearest training image is this much nearer than the next.
_COPY_RATIO = 0.6


class Scorer:
    """Computes the metrics of samples against the training and the held-out images."""

    def __init__(self, network: str, train: Tensor, held_out: Tensor) -> None:
        self._embed = Embedder(network).to(train.device)
        self._held_out = self._embed(held_out).flatten(1) if len(held_out) else None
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
            # On the whole grid: averaged over the image, features reward mere sharpness.
            scores["kid"] = kernel_distance(self._embed(samples).flatten(1), self._held_out)
        return {name: score.item() for name, score in scores.items()}


def _thumbnails(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images, _THUMBNAIL).flatten(1).double()
