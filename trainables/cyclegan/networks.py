"""The generator and the PatchGAN. Layers sit where the official checkpoints' keys expect them."""

from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import raysearch

from .spec import DiscriminatorShape, GeneratorShape


def _normed(conv: nn.Conv2d | nn.ConvTranspose2d, norm: str) -> list[nn.Module]:
    if norm == "batch":
        conv.bias = None
        return [conv, nn.BatchNorm2d(conv.out_channels)]
    return [conv, nn.InstanceNorm2d(conv.out_channels)]


def _doubling(taken: int, given: int, shape: GeneratorShape, norm: str) -> list[nn.Module]:
    if shape.upsampling == "transposed":
        return _normed(nn.ConvTranspose2d(taken, given, 3, 2, 1, 1), norm)
    # The convolution comes first, where it costs no more than the transposed one.
    padding: Literal["reflect", "zeros"] = "reflect" if shape.padding == "reflect" else "zeros"
    conv = nn.Conv2d(taken, given, 3, padding=1, padding_mode=padding)
    return [*_normed(conv, norm), nn.Upsample(scale_factor=2, mode="bilinear")]


class _Block(nn.Module):
    """A residual block of the generator."""

    def __init__(self, width: int, pad: type[nn.Module], norm: str) -> None:
        super().__init__()
        first, second = (_normed(nn.Conv2d(width, width, 3), norm) for _ in range(2))
        self.conv_block = nn.Sequential(pad(1), *first, nn.ReLU(), pad(1), *second)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv_block(x)


class Generator(nn.Module):
    """The ResNet generator, which translates images from one domain to the other."""

    loaded: raysearch.LoadReport | None = None
    """What became of the keys of the weights that it starts from."""

    def __init__(self, shape: GeneratorShape, norm: str) -> None:
        super().__init__()
        self.shape, self.norm = shape, norm
        pad: type[nn.Module] = nn.ReflectionPad2d if shape.padding == "reflect" else nn.ZeroPad2d
        widths = [shape.width * factor for factor in (1, 2, 4)]
        layers = [pad(3), *_normed(nn.Conv2d(3, widths[0], 7), norm), nn.ReLU()]
        for a, b in pairwise(widths):
            layers += [*_normed(nn.Conv2d(a, b, 3, 2, 1), norm), nn.ReLU()]
        layers += [_Block(widths[-1], pad, norm) for _ in range(shape.blocks)]
        for a, b in pairwise(reversed(widths)):
            layers += [*_doubling(a, b, shape, norm), nn.ReLU()]
        self.model = nn.Sequential(*layers, pad(3), nn.Conv2d(widths[0], 3, 7))

    def forward(self, x: Tensor) -> Tensor:
        """Translate images of any size: the sides are padded to a multiple of 4, and cut back."""
        height, width = x.shape[2:]
        extra = [max(8 - side, -side % 4) for side in (width, height)]
        padded = F.pad(x, (0, extra[0], 0, extra[1]), mode="replicate") if any(extra) else x
        y = self.model(padded)[:, :, :height, :width]
        # Adding before the tanh keeps the result in range; 0.99 keeps white and black finite.
        return torch.tanh(y + torch.atanh(0.99 * x) if self.shape.skip else y)


class Discriminator(nn.Module):
    """The PatchGAN discriminator, which gives one logit for each patch of the image."""

    loaded: raysearch.LoadReport | None = None

    def __init__(self, shape: DiscriminatorShape, norm: str) -> None:
        super().__init__()
        self.norm = norm
        widths = [shape.width * factor for factor in (1, 2, 4, 8)[: shape.halvings + 1]]
        layers: list[nn.Module] = [nn.Conv2d(3, widths[0], 4, 2, 1), nn.LeakyReLU(0.2)]
        for a, b in pairwise(widths):
            conv = nn.Conv2d(a, b, 4, 1 if b == widths[-1] else 2, 1)
            if b == widths[-1] and not shape.pad_last:
                layers.append(nn.ZeroPad2d((0, 1, 0, 1)))  # so that this layer keeps the size
            layers += [*(_normed(conv, norm) if shape.normalise else [conv]), nn.LeakyReLU(0.2)]
        self.model = nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4, 1, int(shape.pad_last)))

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)


def initialise(network: nn.Module, kind: str) -> None:
    draw = {
        "normal": lambda weight: nn.init.normal_(weight, std=0.02),
        "xavier": lambda weight: nn.init.xavier_normal_(weight, gain=0.02),
        "orthogonal": lambda weight: nn.init.orthogonal_(weight, gain=0.02),
        "kaiming": nn.init.kaiming_normal_,
    }
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.normal_(module.weight, 1, 0.02)
        elif isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            draw[kind](module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
    if isinstance(network, Generator) and network.shape.skip:
        nn.init.zeros_(network.get_parameter(f"model.{len(network.model) - 1}.weight"))
