"""Reads Darknet's own weights files: yolov3.weights, or its backbone, darknet53.conv.74."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import raysearch

from ...files import read_lines
from .yolo import DARKNET, Design, Yolo

COCO = (  # noqa: SIM905
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,"
    "bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
).split(",")
_PER_CLASS = 3 * (1024 + 512 + 256 + 3)


def is_darknet(path: Path) -> bool:
    return path.suffix == ".weights" or ".conv." in path.name


def read_darknet(path: Path) -> dict[str, Any]:
    """Read a file into the form of our own checkpoints. A backbone alone has no `names`."""
    content = path.read_bytes()
    major, minor = np.frombuffer(content[:8].ljust(8), "<i4").tolist()
    header = 20 if major * 10 + minor >= 2 else 16  # the count of images seen grew to 64 bits
    count = max(0, len(content) - header) // 4
    design = Design(DARKNET, None, darknet_boxes=True)
    classes, spare = divmod(count - _total(_slots(design, 0)), _PER_CLASS)
    whole = classes > 0 and not spare
    slots = _slots(design, classes if whole else 0, "" if whole else "backbone.")
    if count != _total(slots):
        raise raysearch.InputError(
            f"{path} holds {count:,} numbers, which fits neither YOLOv3 nor Darknet-53. Name a "
            "whole yolov3.weights; the tiny and SPP forms, and YOLOv4, are other networks."
        )
    numbers = torch.from_numpy(np.frombuffer(content, "<f4", count, header).copy())
    parts = numbers.split([slot.numel() for slot in slots.values()])
    state = {key: part.view(slots[key].shape) for key, part in zip(slots, parts, strict=True)}
    found = {"detector": state, "design": design._replace(darknet_boxes=whole)._asdict()}
    return found | {"names": _names(path, classes)} if whole else found


def _slots(design: Design, classes: int, prefix: str = "") -> dict[str, Tensor]:
    """List the tensors in the file's order: each layer's bias or batch norm, then its kernels."""
    with torch.device("meta"):
        detector = Yolo(design, [""] * classes, size=0)
    state, keys = detector.state_dict(), []
    for name, module in detector.named_modules():
        if isinstance(module, nn.Conv2d) and name.startswith(prefix):
            norm = [f"{name[:-1]}1.{k}" for k in ("bias", "weight", "running_mean", "running_var")]
            keys += [*(norm if module.bias is None else [f"{name}.bias"]), f"{name}.weight"]
    return {key: state[key] for key in keys}


def _total(slots: dict[str, Tensor]) -> int:
    return sum(slot.numel() for slot in slots.values())


def _names(path: Path, classes: int) -> list[str]:
    beside = path.with_suffix(".names")
    names = read_lines(beside) if beside.is_file() else COCO
    if len(names) != classes:
        raise raysearch.InputError(f"{path} has {classes} classes. List them in {beside}.")
    return names
