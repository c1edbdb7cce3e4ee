"""The parts that generators are assembled from."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ScaleShift(nn.Module):
    """The method's per-channel scale (gamma) and shift (beta), which start as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(channels))
        self.shift = nn.Parameter(torch.zeros(channels))
        self.standardised = False

    def values(self) -> tuple[Tensor, Tensor]:
        if self.standardised:
            return 1 + 0.2 * _standardise(self.scale), 0.15 * _standardise(self.shift)
        return self.scale, self.shift

    def forward(self, x: Tensor) -> Tensor:
        scale, shift = self.values()
        return torch.addcmul(shift[:, None, None], x, scale[:, None, None])

    def drift(self) -> Tensor:
        """Mean squared distance from the identity."""
        return (self.scale - 1).square().mean() + self.shift.square().mean()


class StoredNorm(nn.Module):
    """Batch norm that uses its stored statistics, in training too."""

    mean: Tensor
    var: Tensor

    def __init__(self, channels: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("var", torch.ones(channels))
        self.momentum = 0.0  # above 0 only while a generator is made from scratch

    def normalise(
        self, x: Tensor, scale: Tensor | None = None, shift: Tensor | None = None
    ) -> Tensor:
        measuring = self.momentum > 0
        return F.batch_norm(
            x, self.mean, self.var, scale, shift, measuring, self.momentum, self.eps
        )


class AdaptedNorm(StoredNorm):
    """SNGAN's norm, followed by a `ScaleShift`.

    Its pretrained class tables stay at the identity unless `row` picks a class to start from.
    """

    def __init__(self, channels: int, eps: float, classes: int) -> None:
        super().__init__(channels, eps)
        self.adapt = ScaleShift(channels)
        self.row: int | None = None
        if classes:
            self.class_scale = nn.Parameter(torch.ones(classes, channels))
            self.class_shift = nn.Parameter(torch.zeros(classes, channels))

    def forward(self, x: Tensor, condition: Tensor | None) -> Tensor:
        return self.normalise(x, *self.values())

    def values(self) -> tuple[Tensor, Tensor]:
        scale, shift = self.adapt.values()
        if self.row is not None:
            scale, shift = (
                scale * self.class_scale[self.row],
                scale * self.class_shift[self.row] + shift,
            )
        return scale, shift


class ConditionalNorm(StoredNorm):
    """BigGAN's norm, whose scale and shift are linear in the latent and the class vector."""

    def __init__(self, channels: int, eps: float, condition: int) -> None:
        super().__init__(channels, eps)
        self.adapt = nn.ModuleDict(
            {name: nn.Linear(condition, channels, bias=False) for name in ("scale", "shift")}
        )

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift = (layer(condition)[:, :, None, None] for layer in self.adapt.values())
        return torch.addcmul(shift, self.normalise(x), 1 + scale)


class HeadNorm(StoredNorm):
    """The norm before the RGB head, with a scale and a shift of its own."""

    def __init__(self, channels: int, eps: float) -> None:
        super().__init__(channels, eps)
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return self.normalise(x, self.weight, self.bias)


class UpBlock(nn.Module):
    """The residual block of SNGAN and BigGAN, which doubles the side."""

    def __init__(self, norm1: StoredNorm, norm2: StoredNorm) -> None:
        super().__init__()
        inputs, outputs = len(norm1.mean), len(norm2.mean)
        self.norm1, self.norm2 = norm1, norm2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.skip = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, condition: Tensor | None) -> Tensor:
        h = self.conv1(double(F.relu(self.norm1(x, condition))))
        h = self.conv2(F.relu(self.norm2(h, condition)))
        # A 1x1 convolution commutes with nearest upsampling, and is four times cheaper before it.
        return h + double(self.skip(x))


class DeepBlock(nn.Module):
    """BigGAN-deep's bottleneck. Its skip has no weights, and narrows by dropping channels."""

    def __init__(
        self, inputs: int, outputs: int, doubles: bool, eps: float, condition: int
    ) -> None:
        super().__init__()
        self.outputs, self.doubles = outputs, doubles
        widths = (inputs, *[inputs // 4] * 3, outputs)
        self.norms = nn.ModuleList(ConditionalNorm(width, eps, condition) for width in widths[:-1])
        self.convs = nn.ModuleList(
            nn.Conv2d(a, b, kernel, padding=kernel // 2)
            for (a, b), kernel in zip(pairwise(widths), (1, 3, 3, 1), strict=True)
        )

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        h, skip = x, x[:, : self.outputs]
        for index, (norm, conv) in enumerate(zip(self.norms, self.convs, strict=True)):
            h = F.relu(norm(h, condition))
            h = conv(double(h) if self.doubles and index == 1 else h)
        return h + (double(skip) if self.doubles else skip)


class Attention(nn.Module):
    """BigGAN's self-attention layer."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(channels, channels // 8, 1, bias=False)
        self.key = nn.Conv2d(channels, channels // 8, 1, bias=False)
        self.value = nn.Conv2d(channels, channels // 2, 1, bias=False)
        self.out = nn.Conv2d(channels // 2, channels, 1, bias=False)
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        # Not torch's fused attention: the smoothness term needs a second derivative.
        keys, values = (F.max_pool2d(layer(x), 2).flatten(2) for layer in (self.key, self.value))
        weights = (self.query(x).flatten(2).mT @ keys).softmax(2)  # places x keys
        return x + self.gain * self.out((values @ weights.mT).unflatten(2, x.shape[2:]))


def double(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="nearest")


def _standardise(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.var(correction=0) + 1e-5).sqrt()
