"""Keeps what was read from files for as long as they do not change. It imports no torch."""

import hashlib
import json
import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import raysearch

from .files import exists, with_progress

T = TypeVar("T")

_MANY = 2000


def cache_folder(name: str) -> Path:
    import torch

    folder = Path(torch.hub.get_dir(), "raysearch", name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def stamp(files: Iterable[Path], *settings: object) -> str:
    """Return a cache key that changes when a file or a setting does."""
    stats = ((file, file.stat() if exists(file) else None) for file in files)
    marks = [(f.absolute(), s and (s.st_size, s.st_mtime_ns, s.st_ctime_ns)) for f, s in stats]
    return hashlib.sha256(ascii((marks, settings)).encode()).hexdigest()[:24]


def once(read: Callable[..., T], *arguments: Hashable, watching: Sequence[object]) -> T:
    """Call `read(*arguments)`, and reuse the result until a watched file or folder changes.

    The hooks that run before a study each need the data. What is no path, such as a data function's
    result, cannot be watched, and is read every time.
    """
    paths = [path for path in watching if isinstance(path, Path) and exists(path)]
    if not paths or len(paths) < len(watching):
        return read(*arguments)
    files = (file for p in paths for file in (raysearch.data_files(p) if p.is_dir() else [p]))
    return _remembered(stamp(files), read, *arguments)


@lru_cache(maxsize=6)
def _remembered(stamped: str, read: Callable[..., Any], *arguments: Hashable) -> Any:
    return read(*arguments)


def survey(examine: Callable[..., Any], files: Sequence[Path], *settings: object) -> list[Any]:
    """Call `examine(file, *settings)` on each file, and cache the results on disk as JSON.

    Of several processes, one does the work and the others wait.
    """
    from filelock import FileLock
    from joblib import Parallel, delayed

    kept = cache_folder("surveys") / f"{stamp(files, examine.__qualname__, *settings)}.json"
    with FileLock(kept.with_suffix(".lock")):
        try:
            return json.loads(kept.read_bytes())
        except (OSError, ValueError):
            jobs = Parallel(-1 if len(files) > _MANY else 1, return_as="generator")
            results = jobs(delayed(examine)(file, *settings) for file in files)
            found = list(with_progress(results, "Checking files", len(files)))
            kept.write_text(json.dumps(found))
            return found


def cached_array(folder: str, name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
    """Map an array from the disk cache, and make it first if it is missing or damaged."""
    file = cache_folder(folder) / f"{name}.npy"
    try:
        return np.load(file, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        staged = file.with_stem(f".{uuid.uuid4().hex}")  # other workers may be writing it too
        try:
            np.save(staged, array := make())
            staged.replace(file)
        finally:
            staged.unlink(missing_ok=True)
        return array
