"""Writes out a folder that was packed as named contents."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import write_whole

FOLDER = "ray.train.Checkpoint"
"""The key under which a checkpoint of format 1 holds the files of a Ray Train checkpoint."""


def unpack_folder(files: Mapping[str, Any], folder: Path) -> None:
    """Writes each content, which is bytes or a tensor of bytes, under its name."""
    for name, content in files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The checkpoint names a file outside its folder: {name}")
        data = content if isinstance(content, bytes) else content.numpy().tobytes()
        write_whole(folder / name, data)
