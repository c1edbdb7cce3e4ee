"""Builds the detector and the ISP, from an export, Darknet's weights or nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import raysearch

from ..backbones import architecture
from ..weights import read_export, read_tensors
from .darknet import is_darknet, read_darknet
from .detector import DARKNET, Design, Detector
from .pipeline import STANDARD, Pipeline
from .policy import Actor
from .spec import Params

Found = Mapping[str, Any]
"""A checkpoint's keys: detector, design, names, and perhaps isp."""

# Darknet keeps Pascal VOC's words for four of COCO's classes.
_ALIASES = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}
_NEVER = -20.0


def read_start(source: str | None) -> Found:
    if source is None:
        return {}
    file = raysearch.locate_weights(source)
    if is_darknet(file):
        return read_darknet(file)
    if "detector.levels.0.output.weight" not in (weights := read_tensors(file)):
        raise raysearch.InputError(
            f"{source} holds no detector: its keys begin {', '.join(list(weights)[:3])}. Name a "
            "folder that `raysearch export` wrote for raw_detector, or yolov3.weights. A "
            "backbone's weights go in params.detector.backbone."
        )
    return read_export(file, "design")


def matches(names: Sequence[str], found: Found) -> list[int | None]:
    """For each name, its place among the classes that the weights know."""

    def plain(name: str) -> str:
        letters = "".join(filter(str.isalnum, name.casefold()))
        return _ALIASES.get(letters, letters)

    if (known := found.get("names", [])) == list(names):
        return list(range(len(names)))
    exact = {name: place for place, name in enumerate(known)}
    loose = {plain(name): place for place, name in enumerate(known)}
    return [exact.get(name, loose.get(plain(name))) for name in names]


def make_detector(
    params: Params, found: Found, names: Sequence[str], frozen: bool
) -> tuple[Detector, raysearch.LoadReport | None]:
    """Classes that the weights lack start anew; in a frozen detector they are never found."""
    network = params.detector
    report: Any = None
    if found:
        detector = Detector(Design(**found["design"]), len(names))
        state, fresh = dict(found["detector"]), detector.state_dict()
        for key in (key for key in state if key.startswith("levels.") and ".output." in key):
            state[key] = _by_class(state[key], fresh[key], matches(names, found), frozen)
        report = raysearch.load_weights(detector, state)
    else:
        detector = Detector(Design(network.backbone, network.width), len(names), network.pretrained)
        if network.backbone != DARKNET:
            report = detector.get_submodule("backbone.network").loaded
            detector.design = detector.design._replace(
                backbone=f"timm/{architecture(network.backbone)}"
            )
    detector.requires_grad_(not frozen).to(memory_format=torch.channels_last)
    return detector.eval(), report


def make_isp(params: Params, found: Found, frozen: bool) -> Pipeline | Actor:
    """It starts from the ISP of the weights, if that is of the same sort."""
    if params.isp in ("none", "fixed"):
        return Pipeline(
            {*STANDARD} & {*params.filters} if params.isp == "fixed" else ()
        ).requires_grad_(False)
    isp = (
        Actor(params.filters, params.policy) if params.isp == "policy" else Pipeline(params.filters)
    )
    saved = found.get("isp", {})
    if (saved.get("mode"), saved.get("filters")) == (params.isp, isp.order):
        isp.load_state_dict(saved["state"])
    elif frozen:
        has = f"isp={saved['mode']} with filters={saved['filters']}" if saved else "no ISP"
        raise raysearch.InputError(
            f"The weights hold no trained {params.isp} ISP with these filters: they have {has}. "
            "Train one with params.train=isp or both, or give params.isp=fixed."
        )
    return isp.requires_grad_(not frozen).eval()


def _by_class(saved: Tensor, fresh: Tensor, places: Sequence[int | None], frozen: bool) -> Tensor:
    """An output layer's kernels or biases, with its classes rearranged."""
    saved, result = saved.unflatten(0, (3, -1)), fresh.unflatten(0, (3, -1)).clone()
    result[:, :5] = saved[:, :5]
    for own, place in enumerate(places, 5):
        if place is not None:
            result[:, own] = saved[:, 5 + place]
        elif frozen:
            result[:, own] = _NEVER if fresh.ndim == 1 else 0
    return result.flatten(0, 1)
