"""Loads weights into a model that is not quite the one they were saved from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..._base.errors import InputError
from .weights import read_weights


@dataclass(frozen=True)
class LoadReport:
    """The result of `load_weights`: what became of each key. Printing it gives the counts."""

    loaded: tuple[str, ...]
    """Keys of the model that took their values from the file."""
    missing: tuple[str, ...]
    """Keys of the model that kept their values: absent from the file, or of the head."""
    unexpected: tuple[str, ...]
    """Keys of the file that were not used."""
    reshaped: tuple[str, ...]
    """The loaded keys that were filled to a larger shape."""

    def __str__(self) -> str:
        return ", ".join(f"{len(keys)} {name}" for name, keys in vars(self).items())


def load_weights(
    model: nn.Module,
    source: str | os.PathLike[str] | Mapping[str, Any],
    *,
    drop_head: bool | Sequence[str] = False,
    fill: bool = False,
) -> LoadReport:
    """Copy what fits from `source`, which is anything that `read_weights` takes, into `model`.

    Keys match with or without a leading `module.` and any `net` segment; an exact match wins.
    `drop_head` leaves the layers named `fc`, or those that it lists, as they are. With `fill`, a
    tensor that is too short along an axis is extended with its mean along that axis.
    """
    tensors = read_weights(source)
    name = "the weights" if isinstance(source, Mapping) else source
    loose = {_plain(key): key for key in tensors}
    heads = ("fc",) if drop_head is True else drop_head or ()
    heads = (heads,) if isinstance(heads, str) else heads
    targets = model.state_dict()
    exact = {key for key in targets if key in tensors}
    state, used, reshaped = {}, set(), []
    for key, target in targets.items():
        match = key if key in exact else loose.get(_plain(key))
        if match is None or (match != key and match in exact):
            continue
        if any(f".{head}." in f".{key}." for head in heads):
            continue
        tensor = tensors[match]
        if tensor.shape != target.shape:
            place = key if isinstance(source, Mapping) else f"{source}: {key}"
            tensor = _filled(place, tensor, target.shape, fill)
            reshaped.append(key)
        state[key] = tensor
        used.add(match)
    if not state:
        raise InputError(
            f"No key of {name} fits the model. They have {', '.join(list(tensors)[:3])}, ...; "
            f"the model has {', '.join(list(targets)[:3])}, ... Name weights of this architecture."
        )
    model.load_state_dict(state, strict=False)
    return LoadReport(
        loaded=tuple(state),
        missing=tuple(key for key in targets if key not in state),
        unexpected=tuple(key for key in tensors if key not in used),
        reshaped=tuple(reshaped),
    )


def _plain(key: str) -> str:
    return ".".join(part for part in key.removeprefix("module.").split(".") if part != "net")


def _filled(name: str, tensor: Tensor, shape: torch.Size, allowed: bool) -> Tensor:
    fits = tensor.ndim == len(shape) and all(
        a <= b for a, b in zip(tensor.shape, shape, strict=True)
    )
    if not (allowed and fits):
        raise InputError(
            f"{name} has shape {tuple(tensor.shape)} in the weights but {tuple(shape)} in the "
            "model. Name weights of this architecture and size."
        )
    for axis, length in enumerate(shape):
        if extra := length - tensor.shape[axis]:
            mean = tensor.mean(axis, keepdim=True)
            tensor = torch.cat([tensor, mean.repeat_interleave(extra, axis)], axis)
    return tensor
