"""timm networks by name or from a file, as extractors of feature maps."""

import json
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache

import raysearch

_ACCEPTED = "a timm model such as timm/resnet18.a1_in1k, or a local weights file"


def is_file(name: str) -> bool:
    path = Path(name)
    return path.suffix in (".safetensors", ".pt", ".pth", ".bin", ".npz") or path.is_file()


def architecture(name: str) -> str:
    """timm's name for a model or a file. It builds the same network when the file is gone."""
    model, beside = name.removeprefix("timm/"), Path(name).with_name("config.json")
    if not is_file(name):
        if not timm.is_model(model):
            raise raysearch.InputError(f"There is no network called '{name}'. Name {_ACCEPTED}.")
        return model
    try:
        if timm.is_model(model := Path(name).stem):
            return model
        return json.loads(beside.read_bytes())["architecture"]
    except (OSError, ValueError, LookupError):
        raise raysearch.InputError(
            f"Could not load {name} as the timm model '{model}'. Name the file after its model "
            "(resnet18.pth), or keep timm's config.json beside it."
        ) from None


def timm_backbone(name: str, pretrained: bool = True, **options: Any) -> Any:
    """A `features_only` network. Its `pretrained_cfg` holds the mean and deviation of its input."""
    model = architecture(name)
    try:
        file = (name if is_file(name) else _cached(model)) if pretrained else None
        return timm.create_model(
            model,
            pretrained=pretrained,
            pretrained_cfg_overlay={"file": file} if file else None,
            features_only=True,
            **options,
        )
    except Exception as error:
        if is_file(name):
            raise raysearch.InputError(
                f"Could not load {name} as the timm model '{model}': {str(error)[:200]}\n"
                "Name the file after its model (resnet18.pth), or keep timm's config.json "
                "beside it."
            ) from error
        raise raysearch.InputError(
            f"Could not fetch the network '{name}': {error}\n"
            f"Check the connection, or name {_ACCEPTED}."
        ) from error


def _cached(model: str) -> str | None:
    """timm asks the hub about a model on every load, unless it is handed the cached file."""
    config = timm.get_pretrained_cfg(model, allow_unregistered=False)
    hub = config and config.hf_hub_id
    found = hub and try_to_load_from_cache(hub, "model.safetensors")
    return found if isinstance(found, str) else None
