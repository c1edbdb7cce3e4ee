"""The data's readable clips, each decoded once into a cache on disk."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import raysearch

from ..cache import cached_array, survey
from ..files import Unreadable, is_file, some_of, warn_skipped
from .demo import demo_entries
from .frames import read_frames
from .sources import Entry, find_entries
from .spec import Params

_CACHE_FORMAT = 2  # raise it when `read_frames` changes its result


@dataclass(frozen=True)
class Clip:
    """A clip that has been decoded."""

    entry: Entry
    mark: int
    """A hash of the content, by which to know the clip again under any name."""
    frames: Callable[[], np.ndarray]

    @property
    def group(self) -> str:
        """With no group given, a clip and its copies are one."""
        return self.entry.group or f"clip {self.mark}"


def read_clips(params: Params, warn: bool = False) -> list[Clip]:
    """List every readable clip. With `warn`, the others are named."""
    entries = demo_entries() if params.data is None else find_entries(params.data, params.group)
    files = [entry.source for entry in entries if isinstance(entry.source, Path)]
    digests = dict(zip(files, survey(_digest, files), strict=True))
    clips, skipped = [], []
    for entry in entries:
        source = entry.source
        digest = digests[source] if isinstance(source, Path) else _digest(source)
        try:
            clips.append(_cached(entry, digest, params))
        except Unreadable as reason:
            skipped.append(f"{entry.name} ({reason})")
    if not clips:
        raise raysearch.InputError(
            f"{params.data} has no readable clip{f': {some_of(skipped)}' if skipped else ''}. Name "
            "videos or .npy files; those in a list are relative to it."
        )
    if warn:
        warn_skipped(skipped, "clip")
    return clips


def _cached(entry: Entry, digest: str | None, params: Params) -> Clip:
    if digest is None:
        is_missing = isinstance(entry.source, Path) and not is_file(entry.source)
        raise Unreadable("no such file" if is_missing else "cannot be opened")
    name = f"{digest[:32]}-{params.mode}-{params.size}-{params.stride}-v{_CACHE_FORMAT}"
    frames = partial(cached_array, "clips", name, partial(read_frames, entry.source, params))
    frames()
    return Clip(entry, int(digest[:14], 16), frames)


def _digest(source: Any) -> str | None:
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        array = np.asarray(source)
    except (OSError, ValueError):
        return None
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()
