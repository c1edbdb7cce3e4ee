"""Ways to draw the latents of new images."""

import torch
from torch import Tensor

from .spec import Params


def draw_latents(learned: Tensor, params: Params, count: int, seed: int) -> Tensor:
    """`count` latents from the sampler that `params` names, the same on every device."""
    noise = torch.Generator().manual_seed(seed)
    if params.sampler == "fitted":
        # Normal weights on the centred latents have exactly the latents' mean and covariance.
        weights = torch.randn(count, len(learned), generator=noise).to(learned.device)
        mean = learned.mean(0)
        return mean + params.spread * weights @ (learned - mean) / max(1, len(learned) - 1) ** 0.5
    z, tau = torch.empty(count, learned.shape[1]), params.truncation
    if params.sampler == "truncated":
        return torch.nn.init.trunc_normal_(z, a=-tau, b=tau, generator=noise).to(learned.device)
    return z.normal_(std=tau, generator=noise).to(learned.device)


def interpolate(learned: Tensor, rows: int = 5, points: int = 10) -> Tensor:
    """Rows of `points` latents from image i to image i + `rows`, ends included."""
    rows = max(1, min(rows, len(learned) // 2))
    starts, ends = learned[:rows], learned.roll(-rows, 0)[:rows]
    along = torch.linspace(0, 1, points, device=learned.device)[:, None]
    return torch.lerp(starts[:, None], ends[:, None], along).flatten(0, 1)
