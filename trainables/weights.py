"""Reads weights for the built-in models, which know a file by its keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

import raysearch

Weights = dict[str, Tensor]


def read_tensors(source: str | Path) -> Weights:
    """Read weights and drop a wrapper's `net` segments from their keys. A plain key wins."""
    tensors = raysearch.read_weights(source)
    plain = {".".join(p for p in key.split(".") if p != "net"): v for key, v in tensors.items()}
    return plain | {key: value for key, value in tensors.items() if key in plain}


def inside(weights: Mapping[str, Tensor], part: str) -> Weights:
    return {k.removeprefix(f"{part}."): v for k, v in weights.items() if k.startswith(f"{part}.")}


def read_export(file: Path, key: str) -> dict[str, Any]:
    """Read an export's whole state, which must have `key`, a part that is not a tensor."""
    state = raysearch.load_checkpoint(file) if file.suffix == ".safetensors" else {}
    if key not in state:
        raise raysearch.InputError(
            f"{file} has the tensors of an export, but no longer says what model they make. Name "
            "the folder that `raysearch export` wrote."
        )
    return state


def lacking(report: raysearch.LoadReport) -> list[str]:
    """List the missing keys that matter: older files do not count a batch norm's batches."""
    return [key for key in report.missing if not key.endswith("num_batches_tracked")]
