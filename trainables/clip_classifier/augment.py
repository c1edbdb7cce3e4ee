"""The augmentation of Project RISE (Hsu et al., AAAI 2021). One draw serves all frames of a clip.

Clips are T x C x H x W. The draws are plain numbers, so nothing here waits for the device.
"""

import math

import numpy as np
import torch
import torchvision.transforms.v2.functional as TF
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor

from .spec import Params, Strengths

Box = tuple[int, int, int, int]  # top, left, height, width

_TRIES = 10
_CONTRAST_PIVOT = 74 / 255


def augment(clip: Tensor, params: Params, random: Generator) -> Tensor:
    """From uint8 of any shape to `size` x `size` in -1..1."""
    strengths, is_flow = params.augment, params.mode == "flow"
    clip = clip / 255
    if not is_flow:
        clip = torch.cat([jitter(clip[:, :3], strengths, random), clip[:, 3:]], 1)
    clip = crop(clip, params.size, strengths.crop, random)
    if strengths.perspective:
        fill = 0.5 if is_flow else 0  # black, in flow, would be the fastest motion
        warp = homography(params.size, *random.uniform(-1, 1, 4) * strengths.perspective)
        clip = TF.perspective(clip - fill, None, None, coefficients=warp) + fill
    clip = 2 * clip - 1
    if random.random() < strengths.flip:
        clip = TF.horizontal_flip(clip)
        if is_flow:
            clip[:, 0] *= -1
    for _ in range(2):
        if random.random() < strengths.erase:
            erase(clip, random)
    return clip


def jitter(rgb: Tensor, strengths: Strengths, random: Generator) -> Tensor:
    """Five operations in random order, on values in 0..1."""
    brightness, contrast, saturation, gamma = 1 + random.uniform(-1, 1, 4) * strengths.jitter
    hue = random.uniform(-1, 1) * strengths.hue
    operations = [
        lambda x: TF.adjust_brightness(x, brightness),
        # torchvision's contrast turns about each frame's own mean, which would flicker.
        lambda x: (_CONTRAST_PIVOT + contrast * (x - _CONTRAST_PIVOT)).clamp(0, 1),
        lambda x: TF.adjust_saturation(x, saturation),
        lambda x: TF.adjust_gamma(x, gamma),
        lambda x: TF.adjust_hue(x, hue) if hue else x,
    ]
    for index in random.permutation(len(operations)):
        rgb = operations[index](rgb)
    return rgb


def crop(clip: Tensor, size: int, most: float, random: Generator) -> Tensor:
    """A box that lacks at most that share of the area, or else the centre square."""
    height, width = clip.shape[-2:]
    side = min(height, width)
    shares, aspects = random.uniform(1 - most, 1, _TRIES), random.uniform(3 / 4, 4 / 3, _TRIES)
    box = _first_fit(height, width, shares, aspects ** random.choice([-1, 1], _TRIES), random)
    box = box or ((height - side) // 2, (width - side) // 2, side, side)
    return TF.resized_crop(clip, *box, [size, size], TF.InterpolationMode.BICUBIC).clamp(0, 1)


def homography(size: int, x: float, y: float, z: float, shear: float) -> list[float]:
    """torchvision's coefficients for a sheared, turned picture seen with a 90 degree view."""
    distance, centre = size / math.sqrt(2), size / 2
    pose = Rotation.from_euler("xyz", [x, y, z], degrees=True).as_matrix()
    pose[:, 2] = 0, 0, distance  # the picture has no depth, so this column is its place
    camera = np.array([[distance, 0, centre], [0, distance, centre], [0, 0, 1]])
    slant = np.array([[1, math.tan(math.radians(shear)), 0], [0, 1, 0], [0, 0, 1]])
    centred = np.array([[1, 0, -centre], [0, 1, -centre], [0, 0, 1]])
    back = np.linalg.inv(camera @ pose @ slant @ centred)
    return (back / back[2, 2]).flatten()[:8].tolist()


def erase(clip: Tensor, random: Generator) -> None:
    """Sets a small box to 0, in place."""
    shares, aspects = random.uniform(0.003, 0.01, _TRIES), random.uniform(0.3, 3.3, _TRIES)
    if box := _first_fit(clip.shape[-2], clip.shape[-1], shares, aspects, random):
        TF.erase(clip, *box, clip.new_zeros(()), inplace=True)


def _first_fit(
    height: int, width: int, shares: np.ndarray, aspects: np.ndarray, random: Generator
) -> Box | None:
    """The first box of such a share of the area, and height over width, that fits: anywhere."""
    for area, aspect in zip(shares * height * width, aspects, strict=True):
        h, w = (max(1, round(math.sqrt(area * factor))) for factor in (aspect, 1 / aspect))
        if h <= height and w <= width:
            return int(random.integers(height - h + 1)), int(random.integers(width - w + 1)), h, w
    return None
