"""YOLO's loss for each image. Shapes never depend on the labels: a mask says what matched."""

import math
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

if TYPE_CHECKING:
    from .yolo import Yolo

STRIDES = (8, 16, 32)
_LEVEL_WEIGHTS, _ANCHOR_FACTOR = (4.0, 1.0, 0.4), 4


def yolo_losses(detector: "Yolo", outputs: list[Tensor], labels: Tensor) -> Tensor:
    """Return N x 3: the box, objectness and class losses, before the user's weights."""
    classes, size = len(detector.names), detector.size
    totals = []
    levels = zip(outputs, detector.anchors, STRIDES, _LEVEL_WEIGHTS, strict=True)
    for logits, anchors, stride, level_weight in levels:
        logits, (rows, columns) = logits.flatten(1, 3).float(), logits.shape[2:4]
        x, y, width, height = labels[..., 1:].unbind(-1)
        truth = stride * torch.stack([x * columns, y * rows, width * columns, height * rows], -1)
        cells, reached = _cells(
            truth[..., :2] / stride, rows, columns, detector.design.darknet_boxes
        )
        ratios = truth[:, :, None, 2:] / anchors
        fits = (torch.maximum(ratios, 1 / ratios).amax(-1) < _ANCHOR_FACTOR) & (
            labels[..., :1] >= 0
        )

        # From here the axes are image, label, cell, anchor.
        matched = reached[..., None] & fits[:, :, None]
        first = torch.arange(len(anchors), device=logits.device) * rows * columns
        places = (cells[..., 1:] * columns + cells[..., :1] + first).flatten(1)
        own = logits.gather(1, places[..., None].expand(-1, -1, logits.shape[-1]))
        own = own.view(*matched.shape, -1)
        boxes = detector.decode(own, cells[..., None, :], anchors, stride)
        # Where nothing matched, any box with a size keeps the gradient finite.
        wanted = torch.where(matched[..., None], truth[:, :, None, None], 1.0)
        miss = 1 - _complete_iou(boxes, wanted)
        overlap = ((1 - miss.detach()).clamp_min(0) * matched).flatten(1)
        presence = torch.zeros_like(logits[..., 4]).scatter_reduce(1, places, overlap, "amax")
        one_hot = labels[..., :1] == torch.arange(classes, device=logits.device)
        target = one_hot[:, :, None, None].expand_as(own[..., 5:]).float()
        wrong = _bce(own[..., 5:], target).mean(-1)

        shares = matched / matched.sum((1, 2, 3), keepdim=True).clamp_min(1)
        terms = [
            (miss * shares).sum((1, 2, 3)),
            _bce(logits[..., 4], presence).mean(1) * level_weight * (size / 640) ** 2,
            (wrong * shares).sum((1, 2, 3)) * classes / 80,
        ]
        totals.append(torch.stack(terms, 1))
    return torch.stack(totals).sum(0)


def _cells(centres: Tensor, rows: int, columns: int, own_only: bool) -> tuple[Tensor, Tensor]:
    """Return each centre's cell and its two nearest neighbours, and which are on the grid.

    Darknet's decoding cannot place a centre outside its cell, so there neighbours do not count.
    """

    def clamped(cells: Tensor) -> Tensor:
        return torch.stack(
            [cells[..., 0].clamp(0, columns - 1), cells[..., 1].clamp(0, rows - 1)], -1
        )

    own = clamped(centres.floor())
    toward = torch.where(centres - own < 0.5, -1, 1)
    steps = F.pad(torch.eye(2, device=centres.device), (0, 0, 1, 0))[: 1 if own_only else 3]
    cells = own[:, :, None] + toward[:, :, None] * steps
    return clamped(cells).long(), (clamped(cells) == cells).all(-1)


def _complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """Compute CIoU from centres and sizes. torchvision's uses a mask, which waits for a GPU."""
    size_a, size_b = a[..., 2:].clamp_min(1e-2), b[..., 2:]
    apart, reach = (a[..., :2] - b[..., :2]).abs(), (size_a + size_b) / 2
    shared = torch.minimum(reach - apart, torch.minimum(size_a, size_b)).clamp_min(0)
    around = torch.maximum(reach + apart, torch.maximum(size_a, size_b))
    common, area_a, area_b = (x[..., 0] * x[..., 1] for x in (shared, size_a, size_b))
    iou = common / (area_a + area_b - common)
    slant_a, slant_b = (torch.atan2(*size.unbind(-1)) for size in (size_a, size_b))
    shape = (2 / math.pi * (slant_a - slant_b)).square()
    weight = (shape / (1 - iou + shape + 1e-7)).detach()
    return iou - apart.square().sum(-1) / around.square().sum(-1) - weight * shape


def _bce(logits: Tensor, target: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, target, reduction="none")
