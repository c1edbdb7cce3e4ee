"""Frozen, pretrained networks that turn images into feature maps."""

from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

import raysearch

from .backbones import is_local, timm_backbone
from .weights import lacking, read_tensors

Depth = Literal["shallow", "deep"]

_IMAGENET: dict[str, Any] = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_CAFFE = {"mean": (123.68 / 255, 116.779 / 255, 103.939 / 255), "std": (1 / 255,) * 3}
_VGG_ON_THE_HUB = "timm/vgg16.tv_in1k"  # torchvision's ImageNet weights, under the same keys
_VGG_CONVS = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
# Places in torchvision's `vgg16().features` of the ReLUs after conv1_1 to conv4_3, and conv5_3.
_VGG_TAPS = {"shallow": (1, 3, 6, 8, 11, 13, 15, 18, 20, 22), "deep": (29,)}
_TIMM_TAPS = {"shallow": (0, 1, 2), "deep": (-2,)}


class Features(nn.Module):
    """Maps RGB images in -1..1 to the early (`shallow`) or late (`deep`) layers of a network."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, depth: Depth) -> None:
        super().__init__()
        self.network, config = (
            _from_file(Path(name), depth) if is_local(name) else _by_name(name, depth)
        )
        self.side = config["input_size"][-1] if config.get("fixed_input_size") else None
        self.register_buffer("mean", torch.tensor(config["mean"]).view(3, 1, 1) * 2 - 1)
        self.register_buffer("std", torch.tensor(config["std"]).view(3, 1, 1) * 2)
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.side:
            images = F.interpolate(images, self.side, mode="bilinear")
        return list(self.network((images - self.mean) / self.std))


def random_vgg16(folder: Path) -> str:
    """Write VGG16's random weights to a file, which stands in for a download."""
    torch.save(_VGG16("deep", pretrained=False).state_dict(), file := folder / "vgg16.pth")
    return str(file)


class _VGG16(nn.Module):
    """VGG-16's convolutions, up to the last layer whose maps are used."""

    def __init__(self, depth: Depth, pretrained: bool) -> None:
        super().__init__()
        self.taps = _VGG_TAPS[depth]
        self.features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
        self.features = self.features[: self.taps[-1] + 1]
        if pretrained:
            raysearch.load_weights(self, _VGG_ON_THE_HUB)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for index, layer in enumerate(self.features):
            x = layer(x)
            if index in self.taps:
                maps.append(x)
        return maps


def _by_name(name: str, depth: Depth) -> tuple[nn.Module, dict[str, Any]]:
    if name.removeprefix("torchvision/") == "vgg16":
        return _VGG16(depth, pretrained=True), _IMAGENET
    return _timm(name, depth)


def _from_file(path: Path, depth: Depth) -> tuple[nn.Module, dict[str, Any]]:
    weights, config = read_tensors(path), _IMAGENET
    if weights.keys() & {"conv1_1/W", "conv1_1.weight"}:
        weights, config = _from_caffe(weights), _CAFFE
    first = weights.get("features.0.weight")
    if first is not None and first.shape == (64, 3, 3, 3) and "features.21.weight" in weights:
        network = _VGG16(depth, pretrained=False)
        _require_whole(path, raysearch.load_weights(network, weights))
        return network, config
    return _timm(str(path), depth)


def _from_caffe(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Caffe's VGG16 under torchvision's names. It takes BGR, so its first kernels are reversed."""
    layers = sorted({key[:7] for key in weights if key.startswith("conv")})
    renamed = {}
    for layer, index in zip(layers, _VGG_CONVS, strict=False):
        for ours, theirs in (("weight", "W"), ("bias", "b")):
            if (
                value := weights.get(f"{layer}/{theirs}", weights.get(f"{layer}.{ours}"))
            ) is not None:
                renamed[f"features.{index}.{ours}"] = value
    return renamed | {"features.0.weight": renamed["features.0.weight"].flip(1)}


def _timm(name: str, depth: Depth) -> tuple[nn.Module, dict[str, Any]]:
    network = timm_backbone(name, out_indices=_TIMM_TAPS[depth])
    if network.loaded:
        _require_whole(name, network.loaded)
    return network, network.pretrained_cfg


def _require_whole(file: object, report: raysearch.LoadReport) -> None:
    """A layer that the file lacks would stay random, since the network never trains."""
    if missing := lacking(report):
        raise raysearch.InputError(f"{file} lacks {missing[0]} ({report}). Name a complete file.")
