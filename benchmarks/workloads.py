"""The built-in trainables at the sizes of their papers, with random weights and the demo data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torchvision.models import vgg

from raysearch._trainable.state_file import dump_state
from raysearch._trainable.user_code import find_trainable
from raysearch._worker.snapshot import seed_everything

Work = tuple[str, dict[str, Any]]
"""A trainable and its parameters."""


def started(work: Work, device: torch.device, steps: int) -> Any:
    model = find_trainable(work[0])()
    model.device, model.steps = device, steps
    params = model.Params.model_validate(work[1])
    seed_everything(0)
    model.setup(params)
    model.reset(params, 0)
    return model


def _saved(network: torch.nn.Module, file: Path, prefix: str = "") -> str:
    torch.save(network.state_dict(prefix=prefix), file)
    return str(file)


def _scorer(folder: Path) -> dict[str, str]:
    return {"score_network": _saved(timm.create_model("resnet18"), folder / "resnet18.pth")}


def cyclegan(folder: Path, small: bool) -> Work:
    shape = {"size": 32, "generator": {"width": 8, "blocks": 2}} if small else {"size": 256}
    return "cyclegan", {"batch": 1, **shape, **_scorer(folder)}


def few_shot(folder: Path, small: bool) -> Work:
    features = _saved(vgg.make_layers(vgg.cfgs["D"]), folder / "vgg16.pth", "features.")
    shape = {"size": 16, "width": 4} if small else {"architecture": "sngan"}
    networks = {"weights": "random", "perceptual_network": features, **_scorer(folder)}
    return "adagan", {"batch": 25, **shape, **networks}


def detector(folder: Path, small: bool) -> Work:
    network = {"backbone": "timm/test_resnet" if small else "darknet53", "pretrained": False}
    loader = {"augment": True, "cache": "ram"}
    return "raw_detector", {"size": 64 if small else 512, "detector": network, "loader": loader}


def isp_policy(folder: Path, small: bool) -> Work:
    name, params = detector(folder, small)
    file = folder / "detector.safetensors"
    file.write_bytes(dump_state(started((name, params), torch.device("cpu"), 1).state_dict()))
    frozen = {"weights": str(file), "train": "isp", "loader": {"cache": "ram"}}
    return name, params | frozen | {"isp": "policy"}


def clips(folder: Path, small: bool) -> Work:
    if small:
        file = _saved(timm.create_model("test_resnet"), folder / "test_resnet.pth")
        return "clip_classifier", {"network": file, "size": 32, "frames": 4}
    file = _saved(torchvision.models.get_model("s3d"), folder / "s3d.pth")
    return "clip_classifier", {"network": "s3d", "weights": file, "size": 224, "frames": 36}


WORKS: dict[str, Callable[[Path, bool], Work]] = {
    work.__name__: work for work in (cyclegan, few_shot, detector, isp_policy, clips)
}
