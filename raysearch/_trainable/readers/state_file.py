"""Stores nested state as one safetensors file, which holds no code.

Tensors are stored under their dotted paths. The metadata key `raysearch.state` is the structure as
JSON, in which every container is `[kind, content]`. The outermost holds the file's checksum.
A state with no torch tensor is written and read without importing torch.
"""

import json
import os
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from ..._base.errors import InputError
from . import checksum

_KEY = "raysearch.state"
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


class FrozenState:
    """A copy of a state, which training can no longer change and any thread can save."""

    def __init__(self, state: Any) -> None:
        self._tensors: dict[str, Any] = {}
        self._structure = json.dumps([checksum.BLANK, self._encode(state, "")])

    def save(self, path: Path) -> None:
        """Write the file straight from the copy, so that saving takes no more memory."""
        metadata = {_KEY: self._structure}
        path.touch()  # safetensors would make the file readable by its owner alone
        mode = path.stat().st_mode
        try:
            if all(isinstance(tensor, np.ndarray) for tensor in self._tensors.values()):
                from safetensors.numpy import save_file as save_arrays

                save_arrays(self._tensors, path, metadata)
            else:
                import torch
                from safetensors.torch import save_file

                save_file({k: torch.as_tensor(v) for k, v in self._tensors.items()}, path, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error
        path.chmod(mode)
        checksum.fill_in(path)

    def thaw(self) -> Any:
        """Return a new copy of the state, as loading its file would."""

        def copy(kind: str, name: str) -> Any:
            return self._tensors[name].clone() if kind == "tensor" else self._tensors[name].copy()

        return _decode(json.loads(self._structure)[1], copy)

    def _encode(self, value: Any, name: str) -> Any:
        prefix, torch = f"{name}." if name else "", sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            # The copy also parts tied weights, which safetensors refuses.
            copy = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            return ["tensor", self._store(copy, name)]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return [kind, self._store(np.array(value, order="C"), name)]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        if isinstance(value, Mapping):
            items = [
                [self._encode(k, name), self._encode(v, f"{prefix}{k}")] for k, v in value.items()
            ]
            versions = getattr(value, "_metadata", None)  # a module's state names its layout
            return ["module", [items, versions]] if versions else ["dict", items]
        for kind, base in _SEQUENCES.items():
            if isinstance(value, base):
                return [kind, [self._encode(item, f"{prefix}{i}") for i, item in enumerate(value)]]
        raise TypeError(
            f"state_dict() holds a {type(value).__name__} at '{name}'. A checkpoint takes tensors, "
            "arrays, numbers, text, lists and dicts: store the object's own state_dict() instead."
        )

    def _store(self, tensor: Any, name: str) -> str:
        while name in self._tensors or name in ("", "__metadata__"):
            name += "_"
        self._tensors[name] = tensor
        return name


def save_state(state: Any, path: Path) -> None:
    FrozenState(state).save(path)


def read_state(path: Path) -> Any:
    """Read a state without checking its checksum."""
    with safetensors.safe_open(path, "numpy") as arrays:
        structure = (arrays.metadata() or {}).get(_KEY)
        tensors: dict[str, Any] = {}
        if structure is None or '["tensor", ' in structure:
            from safetensors.torch import load_file

            # Tensors that map the file would change with it, and be lost with it on NFS.
            tensors = load_file(path, backend="pread")
        if structure is None:
            return tensors

        def read(kind: str, name: str) -> Any:
            return tensors[name] if kind == "tensor" else arrays.get_tensor(name)

        return _decode(json.loads(structure)[1], read)


def _decode(node: Any, read: Callable[[str, str], Any]) -> Any:
    match node:
        case ["tensor" | "array" as kind, name]:
            return read(kind, name)
        case ["scalar", name]:
            return read("array", name)[()]
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["dict", items]:
            return {_decode(key, read): _decode(value, read) for key, value in items}
        case ["module", [items, versions]]:
            state = OrderedDict(_decode(["dict", items], read))
            vars(state)["_metadata"] = versions
            return state
        case [kind, items]:
            return _SEQUENCES[kind](_decode(item, read) for item in items)
    return node


def load_checkpoint(path: str | os.PathLike[str]) -> Any:
    """Return what the trainable's `state_dict` gave, less its `resume_only` keys, on the CPU."""
    file = Path(path)
    try:
        if not checksum.is_present(file) or checksum.holds(file):
            return read_state(file)
        fault = "its checksum does not match"
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except (safetensors.SafetensorError, ValueError, LookupError) as error:
        fault = str(error)
    raise InputError(
        f"The checkpoint {path} is damaged: {fault}. Restore it from a copy, or use another trial. "
        "`raysearch train STUDY` trains a study's winner again."
    )
