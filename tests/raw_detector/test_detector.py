import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raysearch import InputError
from raysearch_trainables.raw_detector.detectors.yolo import Design, Yolo, suppress
from raysearch_trainables.raw_detector.detectors.yolo_loss import yolo_losses
from raysearch_trainables.raw_detector.labelled.catalogue import Item
from raysearch_trainables.raw_detector.pretrained import make_detector, read_start
from raysearch_trainables.raw_detector.score import mean_average_precision, to_original
from raysearch_trainables.raw_detector.spec import Params


def tiny(**design):
    return Yolo(Design("timm/test_resnet", 16, **design), "ab", 64).eval()


def blank(count=1):
    return [torch.zeros(count, 3, 64 // s, 64 // s, 7, requires_grad=True) for s in (8, 16, 32)]


def ciou(a, b):
    """Of two boxes given as centre and size."""
    low = [[box[i] - box[i + 2] / 2 for box in (a, b)] for i in (0, 1)]
    high = [[box[i] + box[i + 2] / 2 for box in (a, b)] for i in (0, 1)]
    shared = math.prod(max(0, min(high[i]) - max(low[i])) for i in (0, 1))
    iou = shared / (a[2] * a[3] + b[2] * b[3] - shared)
    diagonal = sum((max(high[i]) - min(low[i])) ** 2 for i in (0, 1))
    v = 4 / math.pi**2 * (math.atan(a[2] / a[3]) - math.atan(b[2] / b[3])) ** 2
    return iou - math.dist(a[:2], b[:2]) ** 2 / diagonal - v * v / (1 - iou + v)


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet", "swin_tiny_patch4_window7_224"])
def test_any_timm_backbone_gives_the_three_grids(name):
    with torch.device("meta"):
        outputs = Yolo(Design(f"timm/{name}", None), "abcd", 96).eval()(torch.zeros(2, 3, 64, 96))
    assert [tuple(o.shape) for o in outputs] == [(2, 3, 8 // n, 12 // n, 9) for n in (1, 2, 4)]


def test_the_loss_by_hand():
    # 6 x 7 px at (21, 10): within a factor 4 of the anchor 10 x 13 alone, in cell (2, 1).
    labels = torch.tensor([[[1, 21 / 64, 10 / 64, 6 / 64, 7 / 64], [-1, 0, 0, 0, 0]]])
    outputs = blank()
    outputs[0].data[..., 4], outputs[0].data[..., 6] = 1, 2
    box, objectness, classes = yolo_losses(tiny(), outputs, labels)[0].tolist()
    cells = [(2, 1), (3, 1), (2, 0)]
    overlaps = [ciou((8 * x + 4, 8 * y + 4, 10, 13), (21, 10, 6, 7)) for x, y in cells]
    assert box == pytest.approx(1 - np.mean(overlaps), abs=1e-5)
    first = math.log(1 + math.e) - sum(max(0, overlap) for overlap in overlaps) / (3 * 64)
    assert objectness == pytest.approx(0.01 * (4 * first + 1.4 * math.log(2)), rel=1e-5)
    assert classes == pytest.approx(2 / 80 * (math.log(2) + math.log(1 + math.e**-2)) / 2, rel=1e-5)


@pytest.mark.parametrize("darknet", [False, True])
def test_each_image_has_its_own_loss_and_only_cells_on_the_grid_match(darknet):
    labels = torch.tensor([[[0, 0.02, 0.3, 0.1, 0.1]], [[-1, 0, 0, 0, 0]]])
    outputs = blank(2)
    losses = yolo_losses(tiny(darknet_boxes=darknet), outputs, labels)
    assert losses[1].tolist() == pytest.approx([0, 0.054 * math.log(2), 0])
    losses.sum().backward()
    assert all(output.grad.isfinite().all() for output in outputs)
    matched = outputs[0].grad[..., 5].nonzero().tolist()
    assert matched == ([[0, 0, 2, 0]] if darknet else [[0, 0, 1, 0], [0, 0, 2, 0]])


class DarknetFile:
    """Draws weights in the order that Darknet reads them, running its layers meanwhile."""

    def __init__(self):
        self.parts, self.noise = (
            [],
            torch.randn(5_000_000, generator=torch.Generator().manual_seed(0)),
        )

    def take(self, *shape):
        start = 997 * len(self.parts) % 200_000
        return self.noise[start : start + math.prod(shape)].view(shape)

    def keep(self, tensor):
        self.parts.append(tensor)
        return tensor

    def conv(self, x, filters, side, stride=1, plain=False):
        bias = self.keep(0.1 * self.take(filters))
        if not plain:
            scale, mean = (
                self.keep(0.7 + 0.1 * self.take(filters)),
                self.keep(0.1 * self.take(filters)),
            )
            variance = self.keep(0.5 + self.take(filters).abs())
        kernels = self.keep(
            self.take(filters, x.shape[1], side, side) * (2 / x.shape[1]) ** 0.5 / side
        )
        x = F.conv2d(x, kernels, None, stride, side // 2)
        if plain:
            return x + bias[:, None, None]
        x = F.batch_norm(x, mean, variance, scale, bias)
        return torch.where(x > 0, x, 0.1 * x)

    def run(self, x):
        x, routes, outputs = self.conv(x, 32, 3), [], []
        for filters, repeats in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
            x = self.conv(x, filters, 3, 2)
            for _ in range(repeats):
                x = x + self.conv(self.conv(x, filters // 2, 1), filters, 3)
            routes.append(x)
        self.backbone_parts = len(self.parts)
        for filters, route in ((512, None), (256, routes[3]), (128, routes[2])):
            if route is not None:
                x = torch.cat([F.interpolate(self.conv(x, filters, 1), scale_factor=2), route], 1)
            for layer in range(5):
                x = self.conv(x, filters << layer % 2, 1 + 2 * (layer % 2))
            outputs.append(self.conv(self.conv(x, 2 * filters, 3), 255, 1, plain=True))
        return outputs

    def write(self, path, header, count=None):
        with path.open("wb") as file:
            np.array(header, "<i4").tofile(file)
            for part in self.parts[:count]:
                part.numpy().tofile(file)
        return str(path)


def test_darknets_weights_run_as_in_darknet_with_classes_matched_by_name(tmp_path):
    darknet, image = DarknetFile(), torch.rand(1, 3, 64, 64)
    coarse, _, fine = (output[0].unflatten(0, (3, 85)) for output in darknet.run(image))
    path = tmp_path / "yolov3.weights"
    found = read_start(darknet.write(path, [0, 2, 0, 32013312, 0]))
    assert path.stat().st_size == 248_007_048  # as published
    detector, _ = make_detector(
        Params(), found, ["TV_monitor", "unicorn", "motorbike", "Dog"], True
    )
    with torch.no_grad():
        boxes, scores = detector.candidates(image)
    logits = coarse[2, :, 1, 0]  # the anchor 373 x 326, in row 1 and column 0
    centre = (logits[:2].sigmoid() + torch.tensor([0, 1])) * 32
    expected = torch.cat([centre, logits[2:4].exp() * torch.tensor([373, 326])])
    assert boxes[0, -2].tolist() == pytest.approx(expected.tolist(), rel=1e-3)
    tv, motorcycle, dog = (logits[4].sigmoid() * logits[[67, 8, 21]].sigmoid()).tolist()
    assert scores[0, -2].tolist() == pytest.approx([tv, 0, motorcycle, dog], rel=1e-3, abs=1e-8)
    assert boxes[0, 5, 2].item() == pytest.approx(10 * fine[0, 2, 0, 5].exp().item(), rel=1e-3)

    path.unlink()
    backbone = read_start(darknet.write(path, [0, 1, 0, 0], darknet.backbone_parts))
    assert "names" not in backbone
    assert torch.equal(backbone["detector"]["backbone.stages.0.1.bias"], darknet.parts[0])
    with pytest.raises(InputError, match="fits neither YOLOv3 nor Darknet-53"):
        read_start(darknet.write(path, [0, 2, 0, 0, 0], 9))


def test_suppression_is_within_a_class_and_boxes_return_to_their_pixels():
    boxes = torch.tensor([[32.0, 32, 16, 16], [33, 32, 16, 16], [32, 4, 8, 6]])
    found = suppress(boxes, torch.tensor([[0.9, 0.0005], [0.8, 0.7], [0.6, 0]])).numpy()
    assert found[:, [0, 5]] == pytest.approx(np.array([[0, 0.9], [1, 0.7], [0, 0.6]]))
    placed = to_original(found, 320, 640, 64, (64, 64))  # the third lies in the padding
    assert placed[:, 1:5] == pytest.approx(np.array([[240, 80, 400, 240], [250, 80, 410, 240]]))


def test_map_by_hand():
    boxes = np.array([[0, 0, 0, 0.2, 0.2], [0, 0.5, 0.5, 0.7, 0.7], [1, 0, 0.5, 0.2, 0.7]])
    item = Item("a", None, None, 100, 100, 0, boxes, np.array([[1, 0.8, 0.8, 1, 1]]))
    found = [
        [0, 0, 0, 20, 20, 0.9],
        [0, 30, 30, 40, 40, 0.8],  # wrong, so the next has a precision of 2/3
        [0, 50, 50, 70, 70, 0.7],
        [1, 85, 85, 95, 95, 0.9],  # in the crowd
        [1, 0, 50, 20, 64.4, 0.5],  # overlaps by 0.72: right at 5 of the 10 thresholds
        [2, 0, 0, 9, 9, 0.9],  # of a class with no box
    ]
    scores = mean_average_precision([item], [np.array(found)], ["a", "b", "c"])
    first = (51 + 50 * 2 / 3) / 101
    expected = {"map50": (first + 1) / 2, "map": (first + 0.5) / 2, "ap50/a": first, "ap50/b": 1}
    assert scores == pytest.approx(expected)
    assert mean_average_precision([item], [np.zeros((0, 6))], ["a", "b"])["map50"] == 0
