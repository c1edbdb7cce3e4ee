"""YOLOv3 on Darknet-53 or a timm backbone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import batched_nms, box_convert

from ...backbones import timm_backbone
from .yolo_loss import STRIDES, yolo_losses

_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
_CONFIDENCE, _NMS_OVERLAP, _MOST_BOXES, _MOST_CANDIDATES = 0.001, 0.6, 300, 3000
DARKNET = "darknet53"


class Design(NamedTuple):
    """What it takes to build the network that some weights fit."""

    backbone: str
    width: int | None
    darknet_boxes: bool = False
    """Darknet's own weights give a centre within the cell, and the logarithm of a size."""


class Yolo(nn.Module):
    """The built-in `Detector`, whose step has fixed shapes and so fits in a CUDA graph.

    Its modules are made in the order of Darknet's yolov3.cfg, which is that of its weights file.
    Its loss depends on `size`, the long side of the images in training.
    """

    anchors: Tensor

    def __init__(
        self, design: Design, names: Sequence[str], size: int, pretrained: bool = False
    ) -> None:
        super().__init__()
        self.design, self.names, self.size = design, names, size
        self.backbone = (
            _Darknet53() if design.backbone == DARKNET else _Timm(design.backbone, pretrained)
        )
        channels = self.backbone.channels[::-1]
        width = design.width or min(512, max(16, channels[0] // 8 * 4))
        self.levels = nn.ModuleList(
            _Level(taken, width >> depth, depth > 0, len(names))
            for depth, taken in enumerate(channels)
        )
        self.register_buffer("anchors", torch.tensor(_ANCHORS).float(), persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return each stride's logits: N x 3 anchors x rows x columns x (box, object, classes)."""
        maps = self.backbone(images.contiguous(memory_format=torch.channels_last))
        outputs, deeper = [], None
        for level, features in zip(self.levels, reversed(maps), strict=True):
            deeper, logits = level(features, deeper)
            outputs.append(logits.unflatten(1, (3, -1)).permute(0, 1, 3, 4, 2))
        return outputs[::-1]

    def losses(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        terms = yolo_losses(self, self(images), labels).unbind(1)
        return dict(zip(("box", "objectness", "classes"), terms, strict=True))

    def detect(self, images: Tensor) -> list[Tensor]:
        return [*map(suppress, *self.candidates(images))]

    def decode(self, logits: Tensor, cells: Tensor, anchors: Tensor, stride: int) -> Tensor:
        """Return centre and size in pixels, from four logits, a cell's place and its anchor."""
        if self.design.darknet_boxes:
            centre, size = logits[..., :2].sigmoid(), logits[..., 2:4].clamp_max(10).exp()
        else:
            centre, size = (
                2 * logits[..., :2].sigmoid() - 0.5,
                (2 * logits[..., 2:4].sigmoid()) ** 2,
            )
        return torch.cat([(centre + cells) * stride, size * anchors], -1)

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return N x K x 4 boxes as centre and size, and their N x K x classes scores."""
        boxes, scores = [], []
        for logits, anchors, stride in zip(self(images), self.anchors, STRIDES, strict=True):
            rows, columns = (torch.arange(n, device=images.device) for n in logits.shape[2:4])
            cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
            boxes.append(self.decode(logits, cells, anchors[:, None, None], stride).flatten(1, 3))
            scores.append((logits[..., 4:5].sigmoid() * logits[..., 5:].sigmoid()).flatten(1, 3))
        return torch.cat(boxes, 1), torch.cat(scores, 1)


def suppress(boxes: Tensor, scores: Tensor) -> Tensor:
    """Reduce one image's candidates to its detections, best first, by non-maximum suppression."""
    best, places = scores.flatten().nan_to_num().topk(min(_MOST_CANDIDATES, scores.numel()))
    best, places = best[best > _CONFIDENCE], places[best > _CONFIDENCE]
    corners = box_convert(boxes[places // scores.shape[1]].nan_to_num(), "cxcywh", "xyxy")
    classes = places % scores.shape[1]
    kept = batched_nms(corners, best, classes, _NMS_OVERLAP)[:_MOST_BOXES]
    return torch.cat([classes[:, None], corners, best[:, None]], 1)[kept]


def _conv(taken: int, given: int, side: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(taken, given, side, stride, side // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(given), nn.LeakyReLU(0.1, inplace=True))


class _Level(nn.Module):
    """YOLO's neck and head at one stride."""

    def __init__(self, taken: int, width: int, joins: bool, classes: int) -> None:
        super().__init__()
        self.narrow = _conv(2 * width, width, 1) if joins else None
        pairs = [
            m for _ in range(2) for m in (_conv(width, 2 * width, 3), _conv(2 * width, width, 1))
        ]
        self.body = nn.Sequential(_conv(taken + width if joins else taken, width, 1), *pairs)
        self.widen = _conv(width, 2 * width, 3)
        self.output = nn.Conv2d(2 * width, 3 * (5 + classes), 1)
        assert self.output.bias is not None
        with torch.no_grad():  # few cells hold an object, and no class is favoured
            self.output.bias.view(3, -1)[:, 4] = math.log(0.01)
            self.output.bias.view(3, -1)[:, 5:] = -math.log(max(classes - 1, 0.1))

    def forward(self, features: Tensor, deeper: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.narrow is not None:
            features = torch.cat(
                [F.interpolate(self.narrow(deeper), scale_factor=2.0), features], 1
            )
        features = self.body(features)
        return features, self.output(self.widen(features))


class _Residual(nn.Sequential):
    """Layers with a skip connection around them."""

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class _Darknet53(nn.Module):
    """The Darknet-53 backbone."""

    channels: Sequence[int] = (256, 512, 1024)

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList([_conv(3, 32, 3)])
        for width, count in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
            half = width // 2
            blocks = [_Residual(_conv(width, half, 1), _conv(half, width, 3)) for _ in range(count)]
            self.stages.append(nn.Sequential(_conv(half, width, 3, 2), *blocks))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-3:]


class _Timm(nn.Module):
    """A timm model as YOLO's backbone.

    Maps that are not at strides 8, 16 and 32, such as a ViT's, are resampled to them.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        self.network = timm_backbone(name, pretrained)
        config, info = self.network.pretrained_cfg, self.network.feature_info
        strides = info.reduction()
        self.taps = [max(len(strides) - back, 0) for back in (3, 2, 1)]
        if {*STRIDES} <= {*strides}:
            self.taps = [strides.index(stride) for stride in STRIDES]
        self.channels = [info.channels()[tap] for tap in self.taps]
        self.fixed = config["input_size"][1:] if config.get("fixed_input_size") else None
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(config[key]).view(-1, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        given = F.interpolate(images, self.fixed, mode="bilinear") if self.fixed else images
        found, maps = self.network((given - self.mean) / self.std), []
        channels_last = str(getattr(self.network, "output_fmt", "")).endswith("NHWC")
        for tap, stride in zip(self.taps, STRIDES, strict=True):
            x = found[tap].permute(0, 3, 1, 2) if channels_last else found[tap]
            grid = (images.shape[2] // stride, images.shape[3] // stride)
            maps.append(x if x.shape[2:] == grid else F.interpolate(x, grid, mode="bilinear"))
        return maps
