"""Builds the generator that `params.weights` names."""

import math
import re
from pathlib import Path

import torch
from torch import Tensor

import raysearch

from .generator import Generator
from .layers import StoredNorm
from .outline import Params
from .sngan import SNGAN

STARTER = Path(__file__).with_name("starter.safetensors")


def load_generator(params: Params) -> Generator:
    if params.weights == "random":
        return _random(params.size or 32, params.width or 16)
    weights = raysearch.read_weights(STARTER if params.weights == "starter" else params.weights)
    generator = _fitting(weights, params.weights)
    if missing := set(raysearch.load_weights(generator, weights).missing) - generator.added():
        raise raysearch.InputError(
            f"{params.weights} lacks {min(missing)}. Name a whole generator."
        )
    if params.size not in (None, generator.size):
        raise raysearch.InputError(
            f"params.size is {params.size}, but {params.weights} draws {generator.size} px. "
            "The weights decide the size: leave it out, or set weights: random."
        )
    return generator


def _fitting(weights: dict[str, Tensor], name: str) -> Generator:
    blocks = sum(bool(re.fullmatch(r"blocks\.\d+\.skip\.weight", key)) for key in weights)
    if not blocks or "stem.weight" not in weights:
        raise raysearch.InputError(
            f"{name} is no generator that raysearch knows: its keys begin "
            f"{', '.join(list(weights)[:3])}. Name an SNGAN, starter or random."
        )
    skips = [weights[f"blocks.{i}.skip.weight"] for i in range(blocks)]
    widths = [skips[0].shape[1], *map(len, skips)]
    outputs, latent = weights["stem.weight"].shape
    return SNGAN(latent, widths, math.isqrt(outputs // widths[0]))


def _random(size: int, width: int) -> Generator:
    blocks = 0
    while size % 2 ** (blocks + 1) == 0 and size // 2 ** (blocks + 1) >= 4:
        blocks += 1
    if not blocks:
        raise raysearch.InputError(f"params.size must be even, but is {size}. Try 32, 64 or 128.")
    widths = [width * min(16, 2**level) for level in range(blocks, -1, -1)]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        generator = SNGAN(128, widths, size >> blocks)
        set_measuring(generator, True)
        with torch.no_grad():
            for _ in range(20):
                generator(torch.randn(4, generator.latent))
        set_measuring(generator, False)
    return generator


def set_measuring(generator: Generator, on: bool) -> None:
    """While on, norms use and record each batch's statistics, as pretraining needs."""
    for module in generator.modules():
        if isinstance(module, StoredNorm):
            module.measuring = on
