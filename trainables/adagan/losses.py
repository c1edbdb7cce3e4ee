"""The terms of the generator's loss that need more than a line."""

from collections.abc import Sequence

import torch
from torch import Tensor

_EPS = 1e-8


def self_normalised(loss: Tensor) -> Tensor:
    """A loss of about 1, whose gradient is that of its logarithm."""
    return loss / (loss.detach() + _EPS)


def perceptual(
    made: Sequence[Tensor],
    wanted: Sequence[Tensor],
    scales: Tensor,
    squared: bool,
    adaptive: bool,
) -> Tensor:
    """The mean over layers of the feature error, in units of each layer's typical activation.

    The paper sums raw errors, so its weight holds only for one network's scale. Ours is relative:
    a weight means the same for any network.
    """
    layers = []
    for a, b, scale in zip(made, wanted, scales, strict=True):
        error = (a - b).square().mean() / scale**2 if squared else (a - b).abs().mean() / scale
        layers.append(self_normalised(error) if adaptive else error)
    return torch.stack(layers).mean()


def latent_prior(latents: Tensor) -> Tensor:
    """The two-way nearest-neighbour distance between the latents and ten times as many draws."""
    draws = torch.randn(10 * len(latents), latents.shape[1], device=latents.device)
    distances = (latents[:, None] - draws).square().sum(2)
    return distances.min(0).values.mean() + distances.min(1).values.mean()


def smoothness(images: Tensor, latents: Tensor, batch: int) -> Tensor:
    """mean_i |dh/dz_i|^2 for h = mean(y)/B, where `images` may be only part of the batch."""
    h = images.mean((1, 2, 3)).sum() / batch**2
    (slope,) = torch.autograd.grad(h, latents, create_graph=True)
    return slope.square().sum(1).mean()
