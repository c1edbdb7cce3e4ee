"""Opens every image once, to learn its size and whether it can be read. The result is cached."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock
from joblib import Parallel, delayed

from ..data import cache_folder
from .decoding import Unreadable, decode
from .outline import Sensor

Facts = tuple[int, int, int]
"""Height, width, and a number by which to know the image again."""

_MANY = 2000


def survey(paths: Sequence[Path], kind: str, sensor: Sensor) -> list[Facts | None]:
    """None for an unreadable file. Of several processes, one does the work and the others wait."""
    file = cache_folder() / f"survey-{cache_key(paths, kind, sensor)}.json"
    with FileLock(file.with_suffix(".lock")):
        try:
            return [facts and tuple(facts) for facts in json.loads(file.read_bytes())]
        except (OSError, ValueError):
            jobs = Parallel(-1 if len(paths) > _MANY else 1)
            found = jobs(delayed(_open)(path, kind, sensor) for path in paths)
            file.write_text(json.dumps(found))
            return found


def cache_key(paths: Sequence[Path], *settings: object) -> str:
    stats = [(path.absolute(), path.stat()) for path in paths if path.exists()]
    marks = [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats]
    return hashlib.sha256(ascii((paths, marks, settings)).encode()).hexdigest()[:24]


def facts_of(image: np.ndarray) -> Facts:
    eight_bits = image if image.dtype == np.uint8 else (image * 255).round().astype(np.uint8)
    digest = hashlib.sha256(eight_bits.tobytes()).digest()
    return image.shape[0], image.shape[1], int.from_bytes(digest[:7])


def _open(path: Path, kind: str, sensor: Sensor) -> Facts | None:
    try:
        return facts_of(decode(path, kind, sensor))
    except Unreadable:
        return None
