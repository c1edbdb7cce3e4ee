"""timm networks by name or from a file, as extractors of feature maps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

import raysearch

from .files import config_beside, is_file
from .weights import Weights, read_tensors

_ACCEPTED = "a timm model such as timm/resnet18.a1_in1k, or a local weights file"
_NAMING = "Name the file after its model (resnet18.pth), or keep timm's config.json beside it."


def is_local(name: str) -> bool:
    return name.endswith((".safetensors", ".pt", ".pth", ".bin", ".npz")) or is_file(name)


def architecture(name: str) -> str:
    """Return timm's name for a model or a file. It builds the network without the file."""
    if not is_local(name):
        if not timm.is_model(model := name.removeprefix("timm/")):
            raise raysearch.InputError(f"There is no network called '{name}'. Name {_ACCEPTED}.")
        return model
    if timm.is_model(model := Path(name).stem):
        return model
    if timm.is_model(model := str(config_beside(Path(name)).get("architecture"))):
        return model
    raise raysearch.InputError(f"Cannot tell which timm model {name} is. {_NAMING}")


def timm_backbone(name: str, pretrained: bool = True, **options: Any) -> Any:
    """Build a `features_only` network, whose `pretrained_cfg` has its input's mean and deviation.

    If it starts from a user's file, its `loaded` tells what became of the keys. Else that is None.
    """
    model, published = architecture(name), pretrained and not is_local(name)
    try:
        file = _cached(model) if published else None
        network = timm.create_model(
            model,
            pretrained=published,
            pretrained_cfg_overlay={"file": file} if file else None,
            features_only=True,
            **options,
        )
    except Exception as error:
        raise raysearch.InputError(
            f"Could not fetch or build the network '{name}': {error}\n"
            f"Check the connection, or name {_ACCEPTED}."
        ) from error
    network.loaded = None
    if pretrained and not published:
        tensors = renamed_for(network, read_tensors(name))
        try:
            network.loaded = raysearch.load_weights(network, tensors)
        except raysearch.InputError as error:
            raise raysearch.InputError(f"{name} is no {model}. {error} {_NAMING}") from error
    return network


def random_weights(model: str, folder: Path) -> str:
    """Write a timm model's random weights to a file, which stands in for a download."""
    torch.save(timm.create_model(model).state_dict(), file := folder / f"{model}.pth")
    return str(file)


def renamed_for(network: nn.Module, tensors: Mapping[str, Tensor]) -> Weights:
    """Rename keys as timm's extractors do: `stages.0` to `stages_0` or `model.stages.0`."""

    def unwrapped(key: str) -> str:
        return key.removeprefix("model.").replace("_", ".")

    ours = {unwrapped(key): key for key in network.state_dict()}
    return {ours.get(unwrapped(key), key): value for key, value in tensors.items()}


def _cached(model: str) -> str | None:
    """Find a model's cached file. Unless it is handed that, timm asks the hub on every load."""
    config = timm.get_pretrained_cfg(model, allow_unregistered=False)
    hub = config and config.hf_hub_id
    found = hub and try_to_load_from_cache(hub, "model.safetensors")
    return found if isinstance(found, str) else None
