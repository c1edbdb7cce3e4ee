"""Trains the starter generator.

    python -m raysearch_trainables.adagan.train_starter OUT.safetensors

It is the decoder of a variational autoencoder of photographic crops. That is stable on a CPU, and
teaches what adaptation needs: to draw any layout of colours and edges from a unit normal latent.
"""

import math
import sys
from itertools import pairwise

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from ..features import Features
from ..photographs import STARTER, photograph, views
from .sngan import SNGAN

LATENT, WIDTHS, BOTTOM = 64, (128, 96, 64, 32, 16), 3
STEPS, BATCH, KL_WEIGHT = 4000, 16, 0.03


def crops(photographs: list[Tensor], size: int) -> Tensor:
    """Random crops, with their colours mixed so that ten photographs cover every hue."""
    picks = torch.randint(len(photographs), (BATCH,)).tolist()
    centre, side, angle = (
        torch.rand(BATCH, 2) - 0.5,
        0.2 + 0.7 * torch.rand(BATCH),
        math.tau * torch.rand(BATCH),
    )
    images = torch.cat(
        [
            views(photographs[pick], size, centre[[i]], side[[i]], angle[[i]])
            for i, pick in enumerate(picks)
        ]
    )
    mix = torch.eye(3)[torch.rand(BATCH, 3).argsort()] + 0.3 * torch.randn(BATCH, 3, 3)
    return (torch.einsum("nij,njhw->nihw", mix, images) + 0.2 * torch.randn(BATCH, 3, 1, 1)).clamp(
        -1, 1
    )


def make_encoder() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((3, 24, 48, 96, 128)):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * BOTTOM**2, 2 * LATENT))


def main(out: str) -> None:
    torch.manual_seed(0)
    generator, encoder = SNGAN(LATENT, WIDTHS, BOTTOM), make_encoder()
    features = Features("timm/resnet18.a1_in1k", "shallow")
    photographs = [photograph(name, 4 * generator.size) for name in STARTER]
    generator.measure(0.1)
    for key, parameter in generator.named_parameters():
        parameter.requires_grad_(key not in generator.added())
    trained = [p for p in (*generator.parameters(), *encoder.parameters()) if p.requires_grad]
    optimizer = torch.optim.Adam(trained)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 2e-3, total_steps=STEPS, pct_start=0.05
    )

    for step in range(STEPS):
        targets = crops(photographs, generator.size)
        mean, log_var = encoder(targets).chunk(2, 1)
        images = generator(mean + torch.randn_like(mean) * (log_var / 2).exp())
        pixel = (images - targets).abs().mean()
        layers = zip(features(images), features(targets), strict=True)
        perceptual = torch.stack([(a - b).abs().mean() / b.abs().mean() for a, b in layers]).mean()
        kl = (mean.square() + log_var.exp() - 1 - log_var).mean() / 2
        optimizer.zero_grad()
        (pixel + 0.2 * perceptual + KL_WEIGHT * kl).backward()
        optimizer.step()
        scheduler.step()
        if step % 200 == 0:
            print(f"step {step}: pixel {pixel.item():.3f}, KL {kl.item():.2f}", flush=True)

    state = generator.state_dict()
    save_file({k: v.contiguous() for k, v in state.items() if k not in generator.added()}, out)


if __name__ == "__main__":
    main(sys.argv[1])
