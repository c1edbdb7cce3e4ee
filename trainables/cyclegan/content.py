"""Measures how much of an image's structure is left in its translation."""

import torch
import torch.nn.functional as F
from torch import Tensor

_SMALLEST_SIDE, _WINDOW, _AT_ONCE = 16, 4, 16
_FAINT = 0.02
"""The gradient, on a scale of -1..1, below which an edge counts as fading."""


class Structure:
    """The edges of a set of images, with which those of their translations are compared.

    In each small window, the colour gradients of the two images are correlated by the root of the
    RV coefficient. It is 1 whatever the window's colours, contrast or sign have become, and falls
    as the edges are blurred, moved or drowned. Windows count by the strength of the input's edges,
    so a new texture costs little where the input was plain. Each octave down to 16 px counts alike.
    """

    def __init__(self, images: Tensor) -> None:
        side = images.shape[-1]
        octaves = [side >> n for n in range(side.bit_length()) if side >> n >= _SMALLEST_SIDE]
        self._sides = [octave // _WINDOW * _WINDOW for octave in octaves]
        self._images = images
        self._strength = torch.cat([self._strength_of(part) for part in images.split(_AT_ONCE)])
        self._chance, self._whole = self._agreement(images.roll(1, 0)), self._agreement(images)

    def kept(self, translations: Tensor) -> float:
        """Return 1 for the inputs themselves, and 0 for images that are no nearer than others."""
        span = self._whole - self._chance
        if span < 1e-6:  # the inputs are plain or all alike, so there is nothing to lose
            return 1.0
        return min(1.0, max(0.0, (self._agreement(translations) - self._chance) / span))

    def _strength_of(self, images: Tensor) -> Tensor:
        """Return N x octaves: the summed strength of each image's edges."""
        edges = (_gradients(images, side) for side in self._sides)
        return torch.stack([_covariance(x, x).sqrt().sum(1) for x in edges], 1)

    def _shared(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """Return the same, with each window's strength multiplied by its correlation."""
        sums = []
        for side in self._sides:
            ours, theirs = _gradients(inputs, side), _gradients(outputs, side)
            spread = (_covariance(theirs, theirs) + _FAINT**2).sqrt()
            sums.append((_covariance(ours, theirs) / spread).sum(1))
        return torch.stack(sums, 1)

    def _agreement(self, outputs: Tensor) -> float:
        shared = map(self._shared, self._images.split(_AT_ONCE), outputs.split(_AT_ONCE))
        return (torch.cat([*shared]) / self._strength.clamp_min(1e-6)).mean().item()


def _gradients(images: Tensor, side: int) -> Tensor:
    """Return N x windows x 3 colours x samples: the steps to each pixel's right and below it."""
    small = F.interpolate(images.float(), side, mode="bilinear", antialias=True)
    across = F.pad(small.diff(dim=3), (0, 1))
    down = F.pad(small.diff(dim=2), (0, 0, 0, 1))
    windows = F.pixel_unshuffle(torch.stack([across, down], 2).contiguous(), _WINDOW)
    return windows.flatten(3).permute(0, 3, 1, 2)


def _covariance(a: Tensor, b: Tensor) -> Tensor:
    """Return the Frobenius norm of each window's 3 x 3 covariance between colours."""
    return torch.linalg.matrix_norm(a @ b.mT) / a.shape[-1]
