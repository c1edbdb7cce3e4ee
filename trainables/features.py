"""Frozen, pretrained networks that turn images into feature maps."""

import json
from pathlib import Path
from typing import Any, Literal

import timm
import torch
import torch.nn.functional as F
import torchvision
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

import raysearch

Depth = Literal["shallow", "deep"]

_IMAGENET: dict[str, Any] = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_CAFFE = {"mean": (123.68 / 255, 116.779 / 255, 103.939 / 255), "std": (1 / 255,) * 3}
_VGG_CONVS = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
# Places in torchvision's `vgg16().features` of the ReLUs after conv1_1 to conv4_3, and conv5_3.
_VGG_TAPS = {"shallow": (1, 3, 6, 8, 11, 13, 15, 18, 20, 22), "deep": (29,)}
_TIMM_TAPS = {"shallow": (0, 1, 2), "deep": (-2,)}
_ACCEPTED = "a timm model such as timm/resnet18.a1_in1k, vgg16, or a local weights file"


class Features(nn.Module):
    """Maps RGB images in -1..1 to the early (`shallow`) or late (`deep`) layers of a network."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, depth: Depth) -> None:
        super().__init__()
        self.network, config = (
            _from_file(Path(name), depth) if _is_file(name) else _by_name(name, depth)
        )
        self.side = config["input_size"][-1] if config.get("fixed_input_size") else None
        self.register_buffer("mean", torch.tensor(config["mean"]).view(3, 1, 1) * 2 - 1)
        self.register_buffer("std", torch.tensor(config["std"]).view(3, 1, 1) * 2)
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.side:
            images = F.interpolate(images, self.side, mode="bilinear")
        return list(self.network((images - self.mean) / self.std))


class _VGG16(nn.Module):
    def __init__(self, depth: Depth, pretrained: bool) -> None:
        super().__init__()
        self.taps = _VGG_TAPS[depth]
        weights = torchvision.models.VGG16_Weights.IMAGENET1K_V1 if pretrained else None
        self.features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
        self.features = self.features[: self.taps[-1] + 1]
        if weights:
            raysearch.load_weights(self, weights.url)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for index, layer in enumerate(self.features):
            x = layer(x)
            if index in self.taps:
                maps.append(x)
        return maps


def _is_file(name: str) -> bool:
    return (
        Path(name).suffix in (".safetensors", ".pt", ".pth", ".bin", ".npz") or Path(name).is_file()
    )


def _by_name(name: str, depth: Depth) -> tuple[nn.Module, dict[str, Any]]:
    if name.removeprefix("torchvision/") == "vgg16":
        return _VGG16(depth, pretrained=True), _IMAGENET
    model = name.removeprefix("timm/")
    if not timm.is_model(model):
        raise raysearch.InputError(f"There is no network called '{name}'. Name {_ACCEPTED}.")
    try:
        config = timm.get_pretrained_cfg(model, allow_unregistered=False)
        # timm asks the hub about a model on every load, unless it is handed the cached file.
        cached = (
            config
            and config.hf_hub_id
            and try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
        )
        return _timm(model, depth, cached if isinstance(cached, str) else None)
    except Exception as error:
        raise raysearch.InputError(
            f"Could not fetch the network '{name}': {error}\n"
            f"Check the connection, or name {_ACCEPTED}."
        ) from error


def _from_file(path: Path, depth: Depth) -> tuple[nn.Module, dict[str, Any]]:
    weights, config = raysearch.read_weights(path), _IMAGENET
    if weights.keys() & {"conv1_1/W", "conv1_1.weight"}:
        weights, config = _from_caffe(weights), _CAFFE
    first = weights.get("features.0.weight")
    if first is not None and first.shape == (64, 3, 3, 3) and "features.21.weight" in weights:
        network = _VGG16(depth, pretrained=False)
        if missing := raysearch.load_weights(network, weights).missing:
            raise raysearch.InputError(f"{path} lacks VGG16's {missing[0]}. Name a complete file.")
        return network, config
    model, beside = path.stem, path.with_name("config.json")
    try:
        if not timm.is_model(model) and beside.is_file():
            model = json.loads(beside.read_bytes())["architecture"]
        return _timm(model, depth, str(path))
    except Exception as error:
        raise raysearch.InputError(
            f"Could not load {path} as the timm model '{model}': {str(error)[:200]}\n"
            "Name the file after its model (resnet18.pth), or keep timm's config.json beside it."
        ) from error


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


def _timm(model: str, depth: Depth, file: str | None) -> tuple[nn.Module, dict[str, Any]]:
    network: Any = timm.create_model(
        model,
        pretrained=True,
        pretrained_cfg_overlay={"file": file} if file else None,
        features_only=True,
        out_indices=_TIMM_TAPS[depth],
    )
    return network, network.pretrained_cfg
