"""Networks that give a logit for each class in each frame, and their starting weights."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, Self

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn
from torchvision.transforms.v2.functional import center_crop

import raysearch

from ..backbones import architecture, is_local, renamed_for, timm_backbone
from ..weights import read_export, read_tensors
from .spec import Params

VIDEO_NETWORKS = torchvision.models.list_models(torchvision.models.video)
_CHANNELS = {"rgb": 3, "flow": 2, "rgbd": 4}
_MIXED = 128


class Network(nn.Module):
    """A classifier of clips, which maps N x T x C x H x W in -1..1 to N x classes x T."""

    backbone: Any
    head: nn.Module
    mean: Tensor
    std: Tensor
    square: bool = False
    """Whether it takes only the shape that it was built for."""

    def forward(self, clips: Tensor) -> Tensor:
        return self.logits(self.maps(clips), clips.shape[1])

    def maps(self, clips: Tensor) -> Tensor:
        """Run the backbone, which is the first half of `forward`."""
        if self.square:
            clips = center_crop(clips, [min(clips.shape[-2:])])
        return self._extract((clips - self.mean) / self.std)

    def logits(self, maps: Tensor, frames: int) -> Tensor:
        logits = self.head(self._pool(maps))
        return F.interpolate(logits, frames, mode="linear", align_corners=True)

    def has_fixed_maps(self) -> bool:
        """Tell whether training leaves the result of `maps` as it is."""
        return False

    def _extract(self, clips: Tensor) -> Tensor:
        raise NotImplementedError

    def _pool(self, maps: Tensor) -> Tensor:
        """Reduce the backbone's maps to N x width x T', where T' is at most T."""
        raise NotImplementedError

    def expect(self, mean: Sequence[float], std: Sequence[float], mode: str) -> None:
        """Scale the input as the published weights had it. Flow keeps its rest at 0."""
        rgb = torch.tensor([mean, std]) * 2 - torch.tensor([[1], [0]])
        both = torch.cat([rgb, rgb.mean(1, keepdim=True)], 1)[:, : _CHANNELS[mode], None, None]
        self.register_buffer(
            "mean", torch.zeros_like(both[0]) if mode == "flow" else both[0], persistent=False
        )
        self.register_buffer("std", both[1], persistent=False)


class FrameNetwork(Network):
    """A timm network on each frame, then a convolution through time at each place of its maps."""

    def __init__(self, name: str, mode: str, classes: int) -> None:
        super().__init__()
        self.backbone = _timm(name, pretrained=False, in_chans=_CHANNELS[mode])
        config, (width,) = self.backbone.pretrained_cfg, self.backbone.feature_info.channels()
        self.mixer = nn.Sequential(
            nn.Conv3d(2 * width, _MIXED, (3, 1, 1), padding="same", padding_mode="replicate"),
            nn.BatchNorm3d(_MIXED),
            nn.ReLU(),
        )
        self.head = nn.Conv1d(_MIXED, classes, 1)
        self.square = bool(config.get("fixed_input_size"))
        self.expect(config["mean"], config["std"], mode)

    def train(self, mode: bool = True) -> Self:
        """Keep the backbone's statistics: the frames of a few clips are too alike to give any."""
        super().train(mode).backbone.eval()
        return self

    def has_fixed_maps(self) -> bool:
        return not any(weight.requires_grad for weight in self.backbone.parameters())

    def _extract(self, clips: Tensor) -> Tensor:
        (maps,) = self.backbone(clips.flatten(0, 1).contiguous(memory_format=torch.channels_last))
        if getattr(self.backbone, "output_fmt", None) == "NHWC":
            maps = maps.movedim(-1, 1)
        return maps.unflatten(0, clips.shape[:2]).transpose(1, 2)  # N x width x T x h x w

    def _pool(self, maps: Tensor) -> Tensor:
        change = 2 * (maps - maps.mean(2, keepdim=True)).abs()
        return self.mixer(torch.cat([maps, change], 1)).amax((3, 4))


class VideoNetwork(Network):
    """A torchvision video network up to its pooling. MViT pools by a token, so frames are alike."""

    def __init__(self, name: str, mode: str, classes: int) -> None:
        super().__init__()
        self.name, self.square = name, name.startswith("mvit")
        whole = torchvision.models.get_model(name)
        first, *_, last = (m for m in whole.modules() if isinstance(m, nn.Conv3d | nn.Linear))
        first.weight = nn.Parameter(first.weight[:, [0, 1, 2, 0][: _CHANNELS[mode]]].detach())
        if self.square:
            self.backbone, whole.head = whole, nn.Identity()
        else:
            layers = takewhile(lambda layer: layer[0] != "avgpool", whole.named_children())
            self.backbone = nn.Sequential(OrderedDict(layers))
        self.head = nn.Conv1d(last.weight.shape[1], classes, 1)
        scaling = _published(name).transforms()
        self.expect(scaling.mean, scaling.std, mode)

    def _extract(self, clips: Tensor) -> Tensor:
        return self.backbone(clips.transpose(1, 2))

    def _pool(self, maps: Tensor) -> Tensor:
        if self.square:
            return maps[..., None]
        return (maps.movedim(-1, 1) if self.name.startswith("swin") else maps).mean((3, 4))


def network_name(params: Params) -> str:
    """Return the name from which `make_network` builds it, with no file and no download."""
    if (name := params.network.removeprefix("torchvision/").lower()) in VIDEO_NETWORKS:
        return name
    try:
        return architecture(params.network)
    except raysearch.InputError as error:
        raise raysearch.InputError(
            f"params.network: {error} The video networks are {', '.join(VIDEO_NETWORKS)}."
        ) from None


def make_network(name: str, mode: str, classes: int) -> Network:
    return (VideoNetwork if name in VIDEO_NETWORKS else FrameNetwork)(name, mode, classes)


def own_weights(params: Params) -> str | None:
    """Name the user's starting weights, or return None if the published ones serve."""
    return params.weights or (params.network if is_local(params.network) else None)


def starting_weights(params: Params) -> Mapping[str, Any]:
    """Read the state of an earlier export, or else a backbone's tensors under `backbone`."""
    name = network_name(params)
    if not (source := own_weights(params)) and name not in VIDEO_NETWORKS:
        return {"backbone": _timm(params.network, pretrained=True).state_dict()}
    file = raysearch.locate_weights(source or _published(name).url)
    if not {"network.head.weight", "seen"} <= (tensors := read_tensors(file)).keys():
        return {"backbone": tensors}
    state = read_export(file, "name")
    if state["name"].partition(".")[0] != name.partition(".")[0]:  # timm's tags may differ
        raise raysearch.InputError(
            f"{source} holds another network. Set params.network={state['name']}."
        )
    return state


def load_start(
    network: Network, start: Mapping[str, Any], classes: Sequence[str]
) -> raysearch.LoadReport:
    """Load the weights. The head is kept only for the same classes; first kernels fit the mode."""
    part = network if "network" in start else network.backbone
    tensors = renamed_for(part, start.get("network") or start["backbone"])
    key, first = next((k, v) for k, v in part.state_dict().items() if v.ndim > 3)
    if key in tensors and tensors[key].ndim > 3 and tensors[key].shape[1] > first.shape[1]:
        # Flow starts from the mean over RGB, which `fill` repeats; RGB drops the dark channel.
        is_flow = first.shape[1] == _CHANNELS["flow"]
        tensors[key] = tensors[key].mean(1, keepdim=True) if is_flow else tensors[key][:, :3]
    drop = () if start.get("classes") == list(classes) else ("head",)
    return raysearch.load_weights(part, tensors, drop_head=drop, fill=True)


def _timm(name: str, pretrained: bool, **options: Any) -> Any:
    """Build it without its last stage, which costs most and keeps least of where things are."""
    return timm_backbone(name, pretrained, out_indices=(-2,), **options)


def _published(name: str) -> Any:
    return torchvision.models.get_model_weights(name).DEFAULT
