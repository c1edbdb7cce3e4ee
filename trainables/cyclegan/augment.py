"""Augments a whole batch on its device. Each image has its own draws."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def crop_and_flip(images: Tensor, size: int) -> Tensor:
    count, device = len(images), images.device
    top, left = torch.randint(images.shape[-1] - size + 1, (2, count, 1), device=device)
    span = torch.arange(size, device=device)
    flip = torch.rand(count, 1, device=device) < 0.5
    rows, columns = top + span, left + torch.where(flip, span.flip(0), span)
    which = torch.arange(count, device=device)[:, None, None]
    return images[which, :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def warp(images: Tensor) -> Tensor:
    """Turn by up to 16 degrees, flip, and zoom by 0.8 to 1.2, in one warp about the centre."""
    turn, flip, zoom = torch.rand(3, len(images), device=images.device)
    angle, zoom = math.radians(16) * (2 * turn - 1), 0.8 + 0.4 * zoom
    cos, sin, mirror = angle.cos() / zoom, angle.sin() / zoom, torch.where(flip < 0.5, -1, 1)
    zero = torch.zeros_like(cos)
    # Where each output pixel comes from: the three steps undone, last first.
    theta = torch.stack([cos * mirror, sin, zero, -sin * mirror, cos, zero], 1).view(-1, 2, 3)
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
