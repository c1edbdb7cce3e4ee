"""Checks the data and the weights before any trial starts, and describes them."""

import shlex
from pathlib import Path

import torch

import raysearch

from ..cache import once
from ..files import some_of
from ..rates import check_multipliers
from .detector import Adapted
from .detectors.yolo import DARKNET
from .labelled.catalogue import Catalogue, read_catalogue
from .pretrained import Found, known_classes, make_detector, make_isp, matches, read_start
from .sizing import about_size
from .spec import Params, Spec


def group_names(params: Params) -> list[str]:
    """Name the optimiser's parameter groups."""
    present = {
        "head": params.trains_detector,
        "backbone": params.trains_detector,
        "isp": params.trains_isp,
        "critic": params.trains_policy and params.policy.critic,
    }
    return [name for name, trained in present.items() if trained]


def checked_data(params: Params) -> Catalogue:
    """Return `training_data`, read once for all the hooks that run before a study."""
    watched = [params.data and Path(params.data), *Spec.data_paths(params)]
    return once(training_data, params, watching=watched)


def training_data(params: Params) -> Catalogue:
    catalogue = read_catalogue(params)
    if not any(len(item.boxes) for item in catalogue.splits["train"]):
        raise raysearch.InputError(
            f"{params.data} has no training image with a box. Name labelled images as `train`."
        )
    return catalogue


def check(params: Params, scored: bool) -> list[str]:
    check_multipliers(params.schedule, group_names(params))
    catalogue = checked_data(params)
    catalogue.warn_of_losses()
    if scored and not any(len(item.boxes) for item in catalogue.splits["val"]):
        raise raysearch.InputError(
            f"{params.data} has no validation image with a box, apart from the training ones. Name "
            "labelled images as `val`; or leave `val` out, and params.holdout of `train` is used."
        )
    found = read_start(params.weights)
    known = [place is not None for place in matches(catalogue.names, found)]
    if not (params.trains_detector or any(known)):
        raise raysearch.InputError(_never_trained(params, found))
    detector, report = make_detector(params, found, catalogue.names, not params.trains_detector)
    make_isp(params, found, not params.trains_isp)

    counts = ", ".join(f"{len(items)} {split}" for split, items in catalogue.splits.items())
    source = params.data or "shapes on photographs (yours: params.data=data.yaml)"
    form = {"srgb": "clean sRGB", "rod": "HDR RAW"}.get(catalogue.kind)
    form = form or f"{catalogue.kind.removesuffix('_hr')} RAW"
    lines = [f"Data: {counts} images of {len(known)} class(es), as {form}, from {source}"]
    lines += catalogue.notes + about_size(params, catalogue)
    if found:
        lines.append(
            f"Weights: {report or 'none'}; {sum(known)} of {len(known)} classes matched by name."
        )
    elif report:
        lines.append(f"Weights of the backbone: {report}")
    if not params.trains_detector and not all(known):
        lacking = [name for name, there in zip(catalogue.names, known, strict=True) if not there]
        lines.append(f"The frozen detector will never find: {some_of(lacking)}")
    if isinstance(detector, Adapted):
        lines += _about_adapted(params, detector)
    return lines + _remarks(params, catalogue.kind)


def _about_adapted(params: Params, detector: Adapted) -> list[str]:
    """Try the detector on one image, so that a fault in it shows before any trial starts."""
    image = torch.full((1, 3, params.side, params.side), 0.5, requires_grad=True)
    label = next(place for place, own in enumerate(detector.to_own.tolist()) if own >= 0)
    terms = detector.losses(image, torch.tensor([[[label, 0.5, 0.5, 0.5, 0.5]]]))
    if not any(term.requires_grad for term in terms.values()):
        raise raysearch.InputError(
            f"The losses of {params.weights} have no gradient. Compute them from the images with "
            "torch operations."
        )
    lines = [f"The detector's loss has these terms: {', '.join(terms)}."]
    if idle := sorted(params.loss.model_fields_set - terms.keys()):
        lines.append(f"So params.loss.{idle[0]} changes nothing.")
    if params.trains_detector:
        lines.append("The detector is trained too. To keep it frozen, add params.train=isp.")
    return lines


def _remarks(params: Params, kind: str) -> list[str]:
    loader = params.loader
    remarks = {
        "loader.image_weights turns loader.rect off in training.": loader.rect
        and loader.image_weights,
        "With loader.rect the images are not shuffled.": loader.rect and not loader.image_weights,
        "ROD images are never augmented.": kind == "rod" and (loader.augment or loader.mosaic),
        f"With isp={params.isp} and a frozen detector, trials only score.": not group_names(params),
        "Darknet-53 starts from random weights. For ImageNet's, name timm/darknet53.c2ns_in1k.": (
            params.detector.backbone == DARKNET and not params.weights
        ),
    }
    return [line for line, holds in remarks.items() if holds]


def _never_trained(params: Params, found: Found) -> str:
    if "names" in found:
        cause = (
            f"knows none of the data's classes (it has {', '.join(known_classes(found)[:5])}, ...)"
        )
    else:
        cause = "was never trained" + (": params.weights is not set" if not found else "")
    data = f" {shlex.quote(f'params.data={params.data}')}" if params.data else ""
    return (
        f"params.train=isp freezes the detector, but this one {cause}. Train one first:\n"
        f"  raysearch tune raw_detector{data} params.kind=srgb params.isp=none "
        "--out studies/detector\n"
        "  raysearch export studies/detector --to detector\n"
        "Then run this command again with params.weights=detector."
    )
