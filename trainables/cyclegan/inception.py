"""Computes the standard FID and KID, with torch-fidelity."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import raysearch

from ..data import to_bytes
from .score import WAYS

_FEATURES = "2048"
"""The layer that standard FID is computed on, as torch-fidelity names it."""


def load_inception(weights: bool | Path) -> Any:
    try:
        from torch_fidelity import feature_extractor_inceptionv3 as library
    except ImportError:
        raise raysearch.InputError(
            "FID and KID need a library: pip install torch-fidelity"
        ) from None
    # The library would unpickle a file as it is, so it gets only the tensors that we read.
    file = io.BytesIO()
    source = weights if isinstance(weights, Path) else library.URL_INCEPTION_V3
    torch.save(raysearch.read_weights(source), file)
    file.seek(0)
    try:
        return library.FeatureExtractorInceptionV3("inception", [_FEATURES], file)
    except RuntimeError as error:
        raise raysearch.InputError(
            f"{source} is not torch-fidelity's Inception. Set params.inception=true to fetch it."
        ) from error


class InceptionScorer:
    """Computes the FID and the KID of translations against the held-out images."""

    def __init__(self, weights: bool | Path, held_out: Sequence[Tensor]) -> None:
        self._network = load_inception(weights).to(held_out[0].device)
        self._real = [self._embed(images) for images in held_out]

    def __call__(self, translations: Sequence[Tensor]) -> dict[str, float]:
        from torch_fidelity import metric_fid, metric_kid

        scores = {}
        for name, images, real in zip(WAYS, translations, reversed(self._real), strict=True):
            made = self._embed(images)
            both = map(metric_fid.fid_features_to_statistics, (made, real))
            (scores[f"fid_{name}"],) = metric_fid.fid_statistics_to_metric(*both, False).values()
            subset = min(1000, len(made), len(real))
            kid = metric_kid.kid_features_to_metric(
                made, real, kid_subset_size=subset, verbose=False
            )
            scores[f"kid_{name}"] = kid[metric_kid.KEY_METRIC_KID_MEAN]
        return scores | {m: sum(scores[f"{m}_{way}"] for way in WAYS) / 2 for m in ("fid", "kid")}

    @torch.no_grad()
    def _embed(self, images: Tensor) -> Tensor:
        parts = to_bytes(images).permute(0, 3, 1, 2).contiguous().split(16)
        return torch.cat([self._network(part)[0] for part in parts]).double().cpu()
