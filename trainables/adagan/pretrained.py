"""Loads the generator that `params.weights` names."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import raysearch

from ..files import config_beside
from ..weights import Weights, read_tensors
from .architectures import fitting, random_generator
from .generator import Generator
from .layouts import ACCEPTED, is_biggan_deep, to_ours
from .spec import Params

STARTER = Path(__file__).with_name("starter.safetensors")

# Where the makers' package, pytorch-pretrained-biggan, fetches them.
_BIGGAN_DEEP = "https://s3.amazonaws.com/models.huggingface.co/biggan/{}-pytorch_model.bin"
NAMED = {"starter": str(STARTER)} | {
    name: _BIGGAN_DEEP.format(name) for name in (f"biggan-deep-{size}" for size in (128, 256, 512))
}


def load_generator(params: Params) -> Generator:
    if params.weights == "random":
        return random_generator(params.architecture, params.size, params.width)
    file = _file(params)
    weights = read_tensors(file)
    config = config_beside(file) if is_biggan_deep(weights) else {}
    generator = generator_from(weights, params.weights, config, params.stored_truncation)
    if params.size not in (None, generator.size):
        raise raysearch.InputError(
            f"params.size is {params.size}, but {params.weights} is a {generator.family} of "
            f"{generator.size} px. The weights decide it: leave it out, or set weights: random."
        )
    return generator


def generator_from(
    weights: Weights, name: str, config: dict[str, Any] | None = None, truncation: float = 0.5
) -> Generator:
    if "latents" in weights and "generator.head_norm.mean" not in weights:
        raise raysearch.InputError(
            f"{name} is a trial's checkpoint, which holds only what the trial trained. Run "
            "`raysearch export` on its study, and name the export."
        )
    found = f"{len(weights)} tensors ({', '.join(list(weights)[:3])}, ...)"
    try:
        if (ours := to_ours(weights, config or {}, truncation)) is None:
            raise LookupError("they fit no known layout")
        generator = fitting(ours)
        report = raysearch.load_weights(generator, ours)
        if missing := set(report.missing) - generator.added():  # frozen, they would stay random
            raise KeyError(min(missing))
        generator.loaded = replace(report, missing=())
    except (LookupError, ValueError, RuntimeError) as error:  # a key or a shape that does not fit
        problem = (
            f"{error} is missing" if isinstance(error, KeyError) else str(error).split(". ")[0]
        )
        raise raysearch.InputError(
            f"{name} holds {found}, but {problem}. Name {ACCEPTED}."
        ) from error
    return generator


def base_of(params: Params) -> dict[str, str]:
    """Names the weights that a checkpoint is laid over."""
    if params.weights == "random":
        digest = hashlib.sha256(f"{params.architecture} {params.size} {params.width}".encode())
    else:
        with _file(params).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    return {"name": params.weights, "sha256": digest.hexdigest()}


def _file(params: Params) -> Path:
    return raysearch.locate_weights(NAMED.get(params.weights, params.weights))
