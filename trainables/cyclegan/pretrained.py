"""Reads official checkpoints and our own exports, and builds the networks that they fit."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

import raysearch

from ..weights import Weights, inside, read_export, read_tensors
from .networks import Discriminator, Generator, initialise
from .score import WAYS
from .spec import DiscriminatorShape, GeneratorShape, Params

# Their D_A judges what G_A makes, which is domain B.
_OFFICIAL = {"G": "a_to_b", "G_A": "a_to_b", "G_B": "b_to_a", "D_A": "judge_b", "D_B": "judge_a"}
_FILE = re.compile(r"(?:(.*)_)?net_(G|G_A|G_B|D_A|D_B)\.pth")
_STALE = ("running_mean", "running_var", "num_batches_tracked")


def read_networks(source: str) -> dict[str, Any]:
    """Read state dicts by our names for the networks. An export also has their `shape`."""
    path = Path(source)
    official = [m for file in path.glob("*.pth") if (m := _FILE.fullmatch(file.name))]
    if official:
        epochs = {m[1] or "" for m in official}
        newest = max(epochs, key=lambda e: (e == "latest", int(e) if e.isdecimal() else -1, e))
        files = {_OFFICIAL[m[2]]: path / m[0] for m in official if (m[1] or "") == newest}
        return {name: _tidied(read_tensors(file)) for name, file in files.items()}
    file = raysearch.locate_weights(source)
    weights = read_tensors(file)
    if inside(weights, "a_to_b"):
        return read_export(file, "shape")
    if not is_generator(weights):
        raise raysearch.InputError(
            f"{source} is no CycleGAN generator: its keys begin {', '.join(list(weights)[:3])}. "
            "Name an official latest_net_G_A.pth, the folder that holds it, or an export."
        )
    return {"b_to_a" if file.stem.endswith("G_B") else "a_to_b": _tidied(weights)}


def is_generator(weights: Mapping[str, Tensor]) -> bool:
    return {"model.1.weight", "model.10.conv_block.1.weight"} <= weights.keys()


def make_generators(params: Params, found: Mapping[str, Any]) -> nn.ModuleDict:
    """Build both generators in the shape of the weights. One that has no weights starts anew."""
    shape, norm = params.generator, params.norm
    if weights := next((found[way] for way in WAYS if way in found), None):
        if not is_generator(weights):
            raise raysearch.InputError(
                f"{params.weights} holds no generator with residual blocks. Name those of a "
                "CycleGAN; pix2pix's U-Net is another network."
            )
        blocks = sum(key.endswith("conv_block.1.weight") for key in weights)
        official = {"width": len(weights["model.1.weight"]), "blocks": blocks}
        shape = GeneratorShape(**found.get("shape", official))
        norm = "batch" if "model.2.weight" in weights else "instance"
    return _started({way: Generator(shape, norm) for way in WAYS}, params, found)


def make_discriminators(params: Params, found: Mapping[str, Any]) -> nn.ModuleDict:
    shape, norm, names = params.discriminator, params.norm, ("judge_a", "judge_b")
    if weights := next((found[name] for name in names if name in found), None):
        kernels = [value for value in weights.values() if value.ndim == 4]
        if len(kernels) not in (3, 4, 5):
            raise raysearch.InputError(
                f"{params.weights} holds a discriminator that is no PatchGAN of 1 to 3 halvings. "
                "Name a folder with the generators alone."
            )
        shape = DiscriminatorShape(width=len(kernels[0]), halvings=len(kernels) - 2)
        norm = "batch" if "model.3.weight" in weights else "instance"
    return _started({name: Discriminator(shape, norm) for name in names}, params, found)


def _started(
    networks: Mapping[str, Generator | Discriminator], params: Params, found: Mapping[str, Any]
) -> nn.ModuleDict:
    for name, network in networks.items():
        initialise(network, params.init)
        if name in found:
            try:
                network.loaded = raysearch.load_weights(network, found[name])
            except raysearch.InputError as error:
                raise raysearch.InputError(f"{params.weights}, {name}: {error}") from error
    return nn.ModuleDict(networks)


def _tidied(weights: Weights) -> Weights:
    """Drop the statistics that old instance norms kept, and close the gap of a dropout layer."""
    kept = {
        key: value
        for key, value in weights.items()
        if not key.endswith(_STALE) or f"{key.rpartition('.')[0]}.weight" in weights
    }
    if (second := kept.get("model.10.conv_block.6.weight")) is None or second.ndim < 4:
        return kept
    return {
        re.sub(r"(?<=conv_block\.)[67]", lambda m: str(int(m[0]) - 1), k): v
        for k, v in kept.items()
    }
