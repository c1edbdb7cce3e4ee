"""Reads weights from a file, a folder, a URL or a Hugging Face name, without running their code."""

import os
import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ..._base.errors import InputError
from ..._base.files import user_path
from ..._base.nested import flatten
from .downloads import download

_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_PREFERRED = ("weights.safetensors", *_HUB_FILES, "G_ema.pth")
_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".npz", ".pth.tar")
_WRAPPERS = ("state_dict", "model_state_dict")


def read_weights(source: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, Tensor]:
    """Return the tensors of `source` by dotted name, on the CPU, without wrappers or `module.`.

    `source` is a safetensors, torch or `.npz` file, a folder with one, a URL, a Hugging Face
    `owner/name`, or a state dict. Downloads are cached.
    """
    state = source if isinstance(source, Mapping) else _read(locate_weights(source))
    for wrapper in _WRAPPERS:
        if isinstance(state, Mapping) and isinstance(state.get(wrapper), Mapping):
            state = state[wrapper]
    flat = flatten(state) if isinstance(state, Mapping) else {}
    tensors = {key: value for key, value in flat.items() if isinstance(value, Tensor)}
    if not tensors:
        name = "The state dict" if isinstance(source, Mapping) else source
        raise InputError(f"{name} holds no named tensors. Save a model's state_dict().")
    while all(key.startswith("module.") for key in tensors):
        tensors = {key.removeprefix("module."): value for key, value in tensors.items()}
    return tensors


def locate_weights(source: str | os.PathLike[str]) -> Path:
    """Return the local file that `source` names, and download it first if need be."""
    text = os.fspath(source)
    if text.startswith(("http://", "https://")):
        return download(text)
    path = user_path(text)
    if path.is_dir():
        files = sorted(file for file in path.glob("[!.]*") if file.name.lower().endswith(_SUFFIXES))
        chosen = [path / name for name in _PREFERRED if path / name in files][:1] or files
        if len(chosen) != 1:
            found = ", ".join(file.name for file in files) or "none"
            raise InputError(f"{path} must hold one weights file, but has {found}. Name the file.")
        return chosen[0]
    if path.is_file():
        return path
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) and not text.lower().endswith(_SUFFIXES):
        return _from_hub(text)
    raise InputError(
        f"There are no weights at {text}. Name a file, a folder, a URL or a Hugging Face model."
    )


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            start = file.read(9)
        if start[8:] == b"{" and not start.startswith(b"PK"):  # safetensors: a length, then JSON
            return safetensors.torch.load_file(path)
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return {key: torch.from_numpy(arrays[key]) for key in arrays}
        with warnings.catch_warnings(action="ignore"):  # of pickles that it then refuses
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each format raises its own types for a damaged file
        if isinstance(error, pickle.UnpicklingError) and start.startswith((b"PK", b"\x80")):
            raise InputError(
                f"{path} holds pickled code, which raysearch never runs. If you trust it, load it "
                "yourself and save its state_dict() alone."
            ) from None
        raise InputError(
            f"{path} is not a whole safetensors, torch or .npz file ({type(error).__name__}). "
            "If it was downloaded, fetch it again."
        ) from error


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for file in _HUB_FILES:
        if isinstance(cached := try_to_load_from_cache(name, file), str):
            return Path(cached)
    for file in _HUB_FILES:
        try:
            return Path(hf_hub_download(name, file))
        except Exception as error:
            cause = type(error).__name__
    raise InputError(
        f"{name} is no local path, and Hugging Face gave no {' or '.join(_HUB_FILES)} for it "
        f"({cause}). Check the name and the connection, or name a local file."
    )
