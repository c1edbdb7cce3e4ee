"""Makes a generator: the one that some weights fit, or a published one with random weights."""

import math
import re

import torch

import raysearch

from ..weights import Weights
from .biggan import BigGAN, BigGANDeep
from .generator import Generator
from .sngan import SNGAN

# Each family's published size and width.
_PUBLISHED = {None: (32, 16), "sngan": (128, 64), "biggan": (256, 96), "biggan-deep": (256, 128)}
# The channels of the stem and of each doubling, in widths.
_BIGGAN_WIDTHS = {
    32: (4, 4, 2, 1),
    64: (16, 8, 4, 2, 1),
    128: (16, 16, 8, 4, 2, 1),
    256: (16, 16, 8, 8, 4, 2, 1),
    512: (16, 16, 8, 8, 4, 2, 1, 1),
}


def fitting(weights: Weights) -> Generator:
    """A generator of the shape of `weights`, which have our names. They are not loaded yet."""
    deep = "blocks.0.convs.0.weight" in weights
    count = 1 + max(int(m[1]) for key in weights if (m := re.match(r"blocks\.(\d+)\.", key)))
    first, last = ("convs.0", "convs.3") if deep else ("conv1", "conv2")
    widths = [weights[f"blocks.0.{first}.weight"].shape[1]]
    widths += [len(weights[f"blocks.{index}.{last}.weight"]) for index in range(count)]
    outputs, inputs = weights["stem.weight"].shape
    if "embedding" not in weights:
        classes = len(weights.get("blocks.0.norm1.class_scale", ()))
        return SNGAN(inputs, widths, math.isqrt(outputs // widths[0]), classes)
    attention = next((int(k.split(".")[1]) for k in weights if k.startswith("attention.")), None)
    eps, (classes, embedded) = float(weights.get("eps", 2e-5)), weights["embedding"].shape
    if deep:
        doubles = weights["doubles"].tolist()
        return BigGANDeep(inputs - embedded, widths, doubles, attention, eps, (classes, embedded))
    return BigGAN(inputs, widths, attention, eps, (classes, embedded))


def published(family: str | None, size: int | None = None, width: int | None = None) -> Generator:
    size, width = size or _PUBLISHED[family][0], width or _PUBLISHED[family][1]
    if family in (None, "sngan"):
        blocks = max(n for n in range(size.bit_length()) if size % 2**n == 0 and size >> n >= 4)
        if not blocks:
            raise raysearch.InputError(f"params.size must be even, but is {size}. Try 64 or 128.")
        widths = [width * min(16, 2**level) for level in range(blocks, -1, -1)]
        return SNGAN(128, widths, size >> blocks, classes=1000 if family else 0)
    if size not in _BIGGAN_WIDTHS or width % 4:
        raise raysearch.InputError(
            f"A {family} cannot have size {size} and width {width}. Its size is one of "
            f"{', '.join(map(str, _BIGGAN_WIDTHS))}, and its width a multiple of 4."
        )
    widths = [width * factor for factor in _BIGGAN_WIDTHS[size]]
    if family == "biggan":
        return BigGAN(20, widths, attention=min(4, len(widths) - 3))
    paired = [width for width in widths for _ in range(2)][:-1]
    doubles = [index % 2 == 1 for index in range(len(paired) - 1)]
    return BigGANDeep(128, paired, doubles, attention=min(7, len(doubles) - 3))


def random_generator(family: str | None, size: int | None, width: int | None) -> Generator:
    """Always the same one, with statistics stored from a batch of its own."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        generator = published(family, size, width)
        generator.measure(1.0)
        generator(torch.randn(4, generator.latent))
        generator.measure(0.0)
    return generator
