"""A folder as named contents, in which form it can travel between nodes or lie in a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import write_whole

FOLDER = "ray.train.Checkpoint"
"""The key under which a checkpoint holds the files of a Ray Train checkpoint."""


def pack_folder(folder: Path) -> dict[str, bytes]:
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def unpack_folder(files: Mapping[str, Any], folder: Path) -> None:
    """The contents are bytes, or tensors of bytes."""
    for name, content in files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The checkpoint names a file outside its folder: {name}")
        write_whole(
            folder / name, content if isinstance(content, bytes) else content.numpy().tobytes()
        )
