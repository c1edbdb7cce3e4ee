"""Where `predict` reads its files and writes its pictures."""

from collections.abc import Sequence
from pathlib import Path

import raysearch


def check_inputs(inputs: Sequence[Path], folder: Path, purpose: str) -> None:
    if not inputs:
        raise raysearch.InputError(f"Name the images to {purpose}: files, or folders of them.")
    if any(folder.is_relative_to(path) or folder == path.parent for path in inputs):
        raise raysearch.InputError(f"{folder} holds the inputs. Give --to another folder.")


def picture_path(folder: Path, name: Path, written: set[Path]) -> Path:
    """A PNG's place that no other input has taken, with its folder made."""
    target = folder / name.with_suffix(".png")
    while target in written:  # a.jpg and a.png, or two folders with the same names
        target = target.with_stem(f"{target.stem}_")
    written.add(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
