"""Builds the detector and the ISP from what `params.weights` names, or from nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import raysearch

from ..backbones import architecture
from ..weights import inside, lacking, read_export, read_tensors
from .detector import Adapted
from .detectors.darknet import is_darknet, read_darknet
from .detectors.from_torchvision import PREFIX, TorchvisionDetector, read_torchvision
from .detectors.from_transformers import (
    TransformersDetector,
    is_transformers_model,
    read_transformers,
)
from .detectors.yolo import DARKNET, Design, Yolo
from .isp.pipeline import STANDARD, Pipeline
from .isp.policy import Actor
from .spec import Params

Found = Mapping[str, Any]
"""A checkpoint's keys: detector, design, names, and perhaps isp.

The design of any detector but the built-in one has its `library`, and its own `classes`.
"""

_LIBRARIES = {"torchvision": TorchvisionDetector, "transformers": TransformersDetector}
# Darknet keeps Pascal VOC's words for four of COCO's classes.
_ALIASES = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}
_NEVER = -20.0


def read_start(source: str | None) -> Found:
    if source is None:
        return {}
    if (own := _own_detector(source)) is not None:
        design = {"library": "own", "classes": list(own.names)}
        state = {f"network.{key}": value for key, value in own.state_dict().items()}
        return {"design": design, "names": design["classes"], "detector": state}
    if source.startswith(PREFIX):
        return read_torchvision(source)
    if is_transformers_model(source):
        return read_transformers(source)
    file = raysearch.locate_weights(source)
    if is_darknet(file):
        return read_darknet(file)
    if not inside(weights := read_tensors(file), "detector"):
        raise raysearch.InputError(
            f"{source} holds no detector: its keys begin {', '.join(list(weights)[:3])}. Name a "
            "detector of torchvision or Hugging Face, a folder that `raysearch export` wrote for "
            "raw_detector, or yolov3.weights. A backbone's weights go in params.detector.backbone."
        )
    return read_export(file, "design")


def is_adapted(found: Found) -> bool:
    """Tell whether the weights are of another detector than the built-in one."""
    return "library" in found.get("design", {})


def known_classes(found: Found) -> list[str]:
    return found["design"]["classes"] if is_adapted(found) else found.get("names", [])


def matches(names: Sequence[str], found: Found) -> list[int | None]:
    """Return each name's place among the classes that the weights know, or None."""

    def plain(name: str) -> str:
        letters = "".join(filter(str.isalnum, name.casefold()))
        return _ALIASES.get(letters, letters)

    if (known := known_classes(found)) == list(names):
        return list(range(len(names)))
    exact = {name: place for place, name in enumerate(known)}
    loose = {plain(name): place for place, name in enumerate(known)}
    return [exact.get(name, loose.get(plain(name))) for name in names]


def make_detector(
    params: Params, found: Found, names: Sequence[str], frozen: bool
) -> tuple[Yolo | Adapted, raysearch.LoadReport | None]:
    """Build the detector for these classes. A frozen one never finds those that it did not know."""
    make = _make_adapted if is_adapted(found) else _make_yolo
    detector, report = make(params, found, names, frozen)
    if frozen:
        detector.requires_grad_(False)
    return detector.eval(), report


def _make_yolo(
    params: Params, found: Found, names: Sequence[str], frozen: bool
) -> tuple[Yolo, Any]:
    network = params.detector
    report: Any = None
    if found:
        detector = Yolo(Design(**found["design"]), names, params.side)
        state, fresh = dict(found["detector"]), detector.state_dict()
        for key in (key for key in state if key.startswith("levels.") and ".output." in key):
            state[key] = _by_class(state[key], fresh[key], matches(names, found), frozen)
        report = raysearch.load_weights(detector, state)
    else:
        design = Design(network.backbone, network.width)
        detector = Yolo(design, names, params.side, network.pretrained)
        if network.backbone != DARKNET:
            report = detector.get_submodule("backbone.network").loaded
            detector.design = design._replace(backbone=f"timm/{architecture(network.backbone)}")
    return detector.to(memory_format=torch.channels_last), report


def _make_adapted(
    params: Params, found: Found, names: Sequence[str], frozen: bool
) -> tuple[Adapted, Any]:
    """Build another library's detector. To learn a new class, its class layers all start anew."""
    design, places, state = found["design"], matches(names, found), found["detector"]
    new_classes = None in places and not frozen
    if design["library"] in _LIBRARIES:
        if new_classes:
            design, places = {**design, "classes": list(names)}, list(range(len(names)))
        network = _LIBRARIES[design["library"]](design, params.detector.resize)
    elif (network := _own_detector(params.weights)) is None:  # a weights file never names code
        raise raysearch.InputError(
            f"{params.weights} holds the weights of a detector of your own, but not its code. Load "
            "them in your function, and name that: params.weights=my_detector.py:function."
        )
    elif new_classes:
        raise raysearch.InputError(
            f"The detector of {params.weights} has no class '{names[places.index(None)]}'. Add it "
            "to its `names`, or keep the detector frozen with params.train=isp."
        )
    detector = Adapted(network, design, names, places)
    if not state:
        return detector, None
    if new_classes:
        shapes = {key: value.shape for key, value in detector.state_dict().items()}
        state = {key: value for key, value in state.items() if shapes.get(key) == value.shape}
    report = raysearch.load_weights(detector, state)
    if not new_classes and (missing := lacking(report)):
        raise raysearch.InputError(
            f"{params.weights} lacks {missing[0]}. Use the version of its library that saved it."
        )
    return detector, report


def _own_detector(source: str | None) -> Any:
    """Call the function if `source` is `my_detector.py:function`. Return None if it is not."""
    detector = raysearch.call_data_function(source)
    whole = all(hasattr(detector, name) for name in ("names", "losses", "detect"))
    if detector is not None and not (whole and isinstance(detector, nn.Module)):
        raise raysearch.InputError(
            f"{source} must return a torch.nn.Module with `names`, `losses(images, labels)` and "
            "`detect(images)`. See raysearch_trainables.raw_detector.detector.Detector."
        )
    return detector


def make_isp(params: Params, found: Found, frozen: bool) -> Pipeline | Actor:
    """Build the ISP. It starts from that of the weights, if it is of the same sort."""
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
    """Rearrange the classes of an output layer's kernels or biases."""
    saved, result = saved.unflatten(0, (3, -1)), fresh.unflatten(0, (3, -1)).clone()
    result[:, :5] = saved[:, :5]
    for own, place in enumerate(places, 5):
        if place is not None:
            result[:, own] = saved[:, 5 + place]
        elif frozen:
            result[:, own] = _NEVER if fresh.ndim == 1 else 0
    return result.flatten(0, 1)
