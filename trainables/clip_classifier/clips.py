"""The data's readable clips, each decoded once into a cache on disk."""

import hashlib
import logging
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import raysearch

from ..data import cache_folder
from .demo import demo_entries
from .frames import Unreadable, read_frames
from .outline import Params
from .sources import Entry, find_entries

_CACHE_FORMAT = 1  # raise it when `read_frames` changes its result


@dataclass(frozen=True)
class Clip:
    entry: Entry
    mark: int
    """A hash of the content, by which to know the clip again under any name."""
    cached: Path

    @property
    def group(self) -> str:
        """With no group given, a clip and its copies are one."""
        return self.entry.group or f"clip {self.mark}"

    def frames(self) -> np.ndarray:
        return np.load(self.cached, mmap_mode="r")


def read_clips(params: Params, warn: bool = False) -> list[Clip]:
    """Every readable clip. With `warn`, the others are named."""
    entries = demo_entries() if params.data is None else find_entries(params.data, params.group)
    clips, skipped = [], []
    for entry in entries:
        try:
            clips.append(_cached(entry, params))
        except Unreadable as reason:
            skipped.append(f"{entry.name} ({reason})")
    if warn or not clips:
        report_skipped(skipped, len(clips))
    return clips


def report_skipped(skipped: Sequence[str], readable: int) -> None:
    names = "; ".join(skipped[:10]) + ("; ..." if len(skipped) > 10 else "")
    if not readable:
        raise raysearch.InputError(
            f"There is no readable clip{f': {names}' if names else ''}. Name videos or .npy files; "
            "those in a list are relative to it."
        )
    if skipped:
        logging.getLogger("raysearch").warning("Skipped %d unreadable: %s", len(skipped), names)


def _cached(entry: Entry, params: Params) -> Clip:
    digest = _digest(entry.source)
    name = f"{digest[:32]}-{params.mode}-{params.size}-{params.stride}-v{_CACHE_FORMAT}.npy"
    path = cache_folder() / "clips" / name
    if not path.is_file():
        frames = read_frames(entry.source, params)
        path.parent.mkdir(exist_ok=True)
        draft = path.with_stem(f".{uuid.uuid4().hex}")  # other workers may be writing it too
        np.save(draft, frames)
        draft.replace(path)
    return Clip(entry, int(digest[:14], 16), path)


def _digest(source: Any) -> str:
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        array = np.asarray(source)
    except (OSError, ValueError) as error:
        raise Unreadable(getattr(error, "strerror", None) or error) from None
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()
