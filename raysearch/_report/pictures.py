"""Chooses the pictures that the HTML report shows: the leading trials', through their training."""

import io
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from .data import Entry, ReportData

_MOST_TRIALS, _MOST_CANDIDATES = 4, 20
_LANDSCAPE = 1.4
_FRAMES_IN_ALL, _LEAST_FRAMES = 96, 3
_LONGEST_SIDE, _JPEG_QUALITY = 900, 85


@dataclass(frozen=True)
class Reel:
    """One trial's pictures of one name."""

    entry: Entry
    role: str | None
    frames: dict[int, Path]

    @cached_property
    def size(self) -> tuple[int, int]:
        """The width and the height, which keep the page still while its pictures load."""
        from PIL import Image

        with Image.open(self.frames[max(self.frames)]) as image:
            return image.size

    def encoded(self, step: int) -> tuple[bytes, str]:
        """Return a picture and its media type. All but the last are small JPEGs, to save space."""
        from PIL import Image

        if step == max(self.frames):
            return self.frames[step].read_bytes(), "image/png"
        with Image.open(self.frames[step]) as image:
            small = image.convert("RGB")
        small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        small.save(file := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
        return file.getvalue(), "image/jpeg"

    def score(self, step: int, metric: str) -> float | None:
        return next((r.value(metric) for r in self.entry.record.reports if r.step == step), None)

    @property
    def is_landscape(self) -> bool:
        return self.size[0] > _LANDSCAPE * self.size[1]


@dataclass(frozen=True)
class Gallery:
    """The pictures that the HTML report shows, by name."""

    reels: dict[str, list[Reel]] = field(default_factory=dict)
    steps: list[int] = field(default_factory=list)
    """The steps at which any picture changes, and then the furthest that a trial shown got."""


def choose_pictures(data: ReportData) -> Gallery:
    study, reels = data.study, defaultdict(list)
    ranked = [
        study.best,
        study.nearest,
        study.baseline,
        *study.front,
        *study.ranking[:_MOST_CANDIDATES],
    ]
    entries = {entry.trial.number: entry for entry in map(data.entry, ranked) if entry}
    drawn = [entry for entry in entries.values() if entry.trial.pictures][:_MOST_TRIALS]
    for entry in drawn:
        for name, frames in _frames(data, entry).items():
            reels[name].append(Reel(entry, data.role(entry.trial), frames))
    every = [reel.frames for each in reels.values() for reel in each]
    most = max(_LEAST_FRAMES, _FRAMES_IN_ALL // max(1, len(every)))
    for frames in every:
        order = [*frames]
        kept = {order[round(k * (len(order) - 1) / (most - 1))] for k in range(most)}
        for step in set(order) - kept:
            del frames[step]
    steps = {step for frames in every for step in frames}
    steps |= {max(entry.trial.steps for entry in drawn)} if drawn else set()
    return Gallery(dict(reels), sorted(steps))


def _frames(data: ReportData, entry: Entry) -> dict[str, dict[int, Path]]:
    """List a trial's pictures by name and step, up to the report that gave its score."""
    found: dict[str, dict[int, Path]] = defaultdict(dict)
    scored = data.objective.report(entry.record)
    assert scored
    paths = data.folder.files(entry.record).path.glob("pictures/*.png")
    # The trainable's first picture is written first, and is the one to open on.
    for path in sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path)):
        if (match := re.fullmatch(r"(.*)_(\d+)", path.stem)) and int(match[2]) <= scored.step:
            found[match[1]][int(match[2])] = path
    return {name: dict(sorted(frames.items())) for name, frames in found.items()}
