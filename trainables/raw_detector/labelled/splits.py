"""Keeps the splits of a detection set apart, and holds out a validation split if there is none."""

import zlib
from typing import TYPE_CHECKING

from ..spec import Params
from .parts import SPLITS

if TYPE_CHECKING:
    from .catalogue import Item

_HOLDOUT = 0.2

Splits = dict[str, list["Item"]]


def split_up(listed: Splits, params: Params) -> tuple[Splits, list[str], bool]:
    """Return disjoint splits, the lines to print about them, and whether `val` was held out."""
    splits, notes = {split: listed.get(split, []) for split in SPLITS}, []
    if params.loader.half_split:
        half = len(splits["train"]) // 2
        splits |= {"train": splits["train"][:half], "val": splits["train"][half:]}
    earlier = set()
    for split, items in splits.items():
        splits[split] = [item for item in items if item.path not in earlier]
        earlier |= {item.path for item in items if item.path is not None}
        if dropped := len(items) - len(splits[split]):
            notes.append(f"Left out {dropped} {split} image(s) that an earlier split lists.")
    trained_on = {item.fingerprint for item in splits["train"]}
    if copies := sum(item.fingerprint in trained_on for item in splits["val"]):
        notes.append(f"{copies} val image(s) are copies of training ones: scores will flatter.")
    share = _HOLDOUT if params.holdout is None else params.holdout
    if splits["val"] or not share:
        return splits, notes, False
    train, val = _hold_out(splits["train"], share)
    if val:
        notes.append(
            f"The data has no val images, so {len(val)} of the {len(splits['train'])} training "
            "images are held out to score on (params.holdout)."
        )
    return splits | {"train": train, "val": val}, notes, bool(val)


def _hold_out(items: list["Item"], share: float) -> tuple[list["Item"], list["Item"]]:
    """Split images by a hash of their names, with all the copies of one image on the same side.

    Labelled and background images are shared out apart, so that both sides have boxes.
    """
    first_copy = {item.fingerprint: item.name for item in reversed(items)}
    # Roboflow names the augmented copies of an image `original.rf.HASH.jpg`.
    origins = [first_copy[item.fingerprint].partition(".rf.")[0] for item in items]
    pairs = list(zip(origins, items, strict=True))
    labelled = {origin for origin, item in pairs if len(item.boxes)}
    background = set(origins) - labelled
    count = min(max(1, round(share * len(labelled))), len(labelled) - 1)
    held = _first_by_hash(labelled, count) | _first_by_hash(
        background, int(share * len(background))
    )
    return (
        [item for origin, item in pairs if origin not in held],
        [item for origin, item in pairs if origin in held],
    )


def _first_by_hash(names: set[str], count: int) -> set[str]:
    return set(sorted(names, key=lambda name: (zlib.crc32(ascii(name).encode()), name))[:count])
