"""Clips for a study with no data: made-up smoke over photographs, and two things like it."""

import torch
import torch.nn.functional as F

from ..data import to_bytes
from ..photographs import STARTER, photograph, views
from .sources import Entry

_SIZE, _FRAMES, _TAKES = 64, 32, 3
_CLOUDS = {"smoke": (0.7, 1), "haze": (0.7, 0), "shadow": (-0.9, 1)}  # shade, and px a frame


def demo_entries() -> list[Entry]:
    """No single frame tells smoke from haze. Each photograph is a group."""
    noise, entries = torch.Generator().manual_seed(0), []
    for name in STARTER:
        picture = photograph(name, 2 * _SIZE)
        for label, (shade, speed) in _CLOUDS.items():
            for take in range(_TAKES):
                place = torch.rand(1, 4, generator=noise) - 0.5
                scene = views(picture, _SIZE, place[:, :2], 0.6 + place[:, 2] / 4, place[:, 3])
                coarse = torch.rand(1, 1, 9, 6, generator=noise)
                cloud = F.interpolate(coarse, (_SIZE + _FRAMES, _SIZE), mode="bicubic")
                rising = [cloud.narrow(2, time * speed, _SIZE) for time in range(_FRAMES)]
                cover = (2 * torch.cat(rising) - 0.8).clamp(0, 0.8)
                clip = to_bytes(scene + cover * (shade - scene)).numpy()
                entries.append(Entry(clip, f"{name} {label} {take}", label, group=name))
    return entries
