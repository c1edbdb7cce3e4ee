"""Reads the input files of `predict`, and finds places for its pictures."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import raysearch

from .files import Unreadable, files_in, some_of, warn_skipped, with_progress

T = TypeVar("T")


def read_inputs(
    inputs: Sequence[Path], suffixes: Collection[str], read: Callable[[Path], T], what: str
) -> Iterator[tuple[Path, Path, T]]:
    """Yield each readable file, its name within its input, and its content. Warn of the others."""
    if not inputs:
        raise raysearch.InputError(f"Name the {what}s to predict on: files, or folders of them.")
    files = [
        (file, file.relative_to(top if top.is_dir() else top.parent))
        for top in inputs
        for file in (files_in(top, suffixes) if top.is_dir() else [top])
    ]
    count, skipped = 0, []
    for file, name in with_progress(files, "Predicting"):
        try:
            content = read(file)
        except Unreadable as reason:
            skipped.append(f"{name} ({reason})" if reason.args else str(name))
        else:
            count += 1
            yield file, name, content
    if not count:
        hint = f" Skipped: {some_of(skipped)}." if skipped else ""
        raise raysearch.InputError(
            f"There is no readable {what} in {some_of([*map(str, inputs)])}.{hint} Name whole "
            f"files of these kinds: {' '.join(suffixes)}"
        )
    warn_skipped(skipped, what)


def check_apart(inputs: Sequence[Path], folder: Path) -> None:
    """Refuse an output folder in which pictures would replace the inputs or be read as more."""
    if any(folder.is_relative_to(p.resolve()) or folder == p.parent.resolve() for p in inputs):
        raise raysearch.InputError(f"{folder} holds the inputs. Give --to another folder.")


def picture_path(folder: Path, name: Path, written: set[Path]) -> Path:
    """Return a path for a PNG that no other input has taken, and make its folder."""
    target = folder / name.with_suffix(".png")
    while target in written:  # a.jpg and a.png, or two folders with the same names
        target = target.with_stem(f"{target.stem}_")
    written.add(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
