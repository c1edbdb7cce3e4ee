"""Lists and reads users' files, and names those that are skipped. It imports no torch."""

import json
import logging
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

import raysearch

T = TypeVar("T")

PICTURES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".heic", ".heif", ".avif"),
)
"""What `raysearch.read_images` takes from a folder."""

# A list may hold anything, and pathlib's own raise for a name that is too long.
exists, is_file = os.path.exists, os.path.isfile

_NAMED, _PROGRESS_AFTER_S = 10, 2


class Unreadable(Exception):
    """A damaged file, which is skipped. The message, if any, is the reason in a few words."""


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return [file for file in raysearch.data_files(folder) if file.suffix.lower() in suffixes]


def with_progress(files: Iterable[T], doing: str, total: int | None = None) -> Iterable[T]:
    """Show a progress bar on the standard error, once the loop has run for a few seconds."""
    return tqdm(
        files, doing, total, unit="file", leave=False, delay=_PROGRESS_AFTER_S, mininterval=1
    )


def written_path(text: str) -> Path:
    """Parse a path from a list, which Windows may have written. `~old.jpg` is a plain name."""
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))  # noqa: PTH111


def read_lines(file: Path) -> list[str]:
    return [line.strip() for line in raysearch.read_text(file).split("\n") if line.strip()]


def read_json(file: Path) -> Any:
    """Read a JSON file. NaN, which pandas writes for a missing value, becomes None."""
    text = raysearch.read_text(file)
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise raysearch.InputError(
            f"{file}{line}: this is not JSON ({getattr(error, 'msg', error)}). Correct it, or "
            "export it again."
        ) from None


def config_beside(weights: Path) -> dict[str, Any]:
    """Read the config.json that comes with some weights. It is empty if there is none."""
    file = weights.parent / "config.json"
    config = read_json(file) if is_file(file) else {}
    return config if isinstance(config, dict) else {}


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (", ..." if len(names) > _NAMED else "")


def warn_skipped(names: Sequence[str], what: str) -> None:
    if names:
        logging.getLogger("raysearch").warning(
            "Skipped %d unreadable %s(s): %s", len(names), what, some_of(names)
        )
