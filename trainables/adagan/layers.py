"""The parts that generators are assembled from."""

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
        self.measuring = False  # set only while a generator is made from scratch

    def normalise(
        self, x: Tensor, scale: Tensor | None = None, shift: Tensor | None = None
    ) -> Tensor:
        return F.batch_norm(x, self.mean, self.var, scale, shift, self.measuring, eps=self.eps)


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
        scale, shift = self.adapt.values()
        if self.row is not None:
            scale, shift = (
                scale * self.class_scale[self.row],
                scale * self.class_shift[self.row] + shift,
            )
        return self.normalise(x, scale, shift)


class HeadNorm(StoredNorm):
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


def double(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="nearest")


def _standardise(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.var(correction=0) + 1e-5).sqrt()
