"""Nested state as one safetensors file, which holds no code.

Tensors are stored under their dotted paths. The metadata key `raysearch.state` is the structure as
JSON, in which every container is `[kind, content]`. The outermost holds the file's checksum.
"""

import json
import os
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from .._base.errors import InputError
from . import checksum

_KEY = "raysearch.state"
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


def dump_state(state: Any) -> bytes:
    return freeze_state(state)()


def freeze_state(state: Any) -> Callable[[], bytes]:
    """Copies the state now. The function makes its file, whenever and in whichever thread."""
    tensors: dict[str, torch.Tensor] = {}

    def store(tensor: torch.Tensor, name: str) -> str:
        while name in tensors or name in ("", "__metadata__"):
            name += "_"
        # The copy also parts tied weights, which safetensors refuses.
        tensors[name] = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        return name

    def encode(value: Any, name: str) -> Any:
        prefix = f"{name}." if name else ""
        if isinstance(value, torch.Tensor):
            return ["tensor", store(value, name)]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return [kind, store(torch.from_numpy(np.array(value, order="C")), name)]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        if isinstance(value, Mapping):
            items = [[encode(k, name), encode(v, f"{prefix}{k}")] for k, v in value.items()]
            versions = getattr(value, "_metadata", None)  # a module's state names its layout
            return ["module", [items, versions]] if versions else ["dict", items]
        for kind, base in _SEQUENCES.items():
            if isinstance(value, base):
                return [kind, [encode(item, f"{prefix}{i}") for i, item in enumerate(value)]]
        raise TypeError(
            f"state_dict() holds a {type(value).__name__} at '{name}'. A checkpoint takes tensors, "
            "arrays, numbers, text, lists and dicts: store the object's own state_dict() instead."
        )

    structure = json.dumps([checksum.BLANK, encode(state, "")])
    return lambda: checksum.filled_in(safetensors.torch.save(tensors, {_KEY: structure}))


def parse_state(content: bytes) -> Any:
    tensors = safetensors.torch.load(content)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])

    def decode(node: Any) -> Any:
        match node:
            case ["tensor", name]:
                return tensors[name]
            case ["array", name]:
                return tensors[name].numpy()
            case ["scalar", name]:
                return tensors[name].numpy()[()]
            case ["bytes", digits]:
                return bytes.fromhex(digits)
            case ["dict", items]:
                return {decode(key): decode(value) for key, value in items}
            case ["module", [items, versions]]:
                state = OrderedDict(decode(["dict", items]))
                vars(state)["_metadata"] = versions
                return state
            case [kind, items]:
                return _SEQUENCES[kind](map(decode, items))
        return node

    structure = header.get("__metadata__", {}).get(_KEY)
    return decode(json.loads(structure)[1]) if structure else tensors


def load_checkpoint(path: str | os.PathLike[str]) -> Any:
    """What the trainable's `state_dict` gave, less its `resume_only` keys, on the CPU."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            content = file.read()
        if not checksum.is_present(content) or checksum.holds(content):
            return parse_state(content)
        fault = "its checksum does not match"
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except (safetensors.SafetensorError, ValueError, LookupError) as error:
        fault = str(error)
    raise InputError(
        f"The checkpoint {path} is damaged: {fault}. Restore it from a copy, or use another trial. "
        "`raysearch train STUDY` trains a study's winner again."
    )
