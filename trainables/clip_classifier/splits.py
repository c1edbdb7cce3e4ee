"""Deals clips into training, validation and test, by whole groups."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import raysearch

from .clips import Clip
from .spec import Params


def split_clips(clips: Sequence[Clip], params: Params) -> tuple[list[str], dict[str, list[Clip]]]:
    """The classes in name order, and each split's clips. The order of the rows has no effect."""
    _check_consistent(clips)
    clips = sorted(clips, key=lambda clip: clip.mark)
    counts = Counter(clip.entry.label for clip in clips)
    if len(classes := sorted(counts)) < 2:
        raise raysearch.InputError(
            f"{params.data}: every clip is of the class '{classes[0]}'. Give two classes or more: "
            "a folder or a label for each."
        )
    splits = {
        name: [clip for clip in clips if (clip.entry.split or "train") == name]
        for name in ("train", "validation", "test")
    }
    shares = {"test": params.test_holdout, "validation": params.holdout}
    if splits["validation"] or splits["test"]:
        shares["test"] = 0
    for name, share in shares.items():
        if share and not splits[name]:
            wanted = {label: max(1, share * count) for label, count in counts.items()}
            held = _choose_groups(splits["train"], wanted)
            splits[name] = [clip for clip in splits["train"] if clip.group in held]
            splits["train"] = [clip for clip in splits["train"] if clip.group not in held]
    for name, part in splits.items():
        if part or shares.get(name, 1):
            require_classes(part, classes, name, params.data)
    return classes, splits


def require_classes(
    clips: Sequence[Clip], classes: Sequence[str], split: str, data: object
) -> None:
    labels = {clip.entry.label for clip in clips}
    if missing := [label for label in classes if label not in labels]:
        raise raysearch.InputError(
            f"{data}: the {split} split has no clip of the class '{missing[0]}'. Each split needs "
            "its own clips (and groups) of every class. Add some, check the label's spelling, or "
            "do without a test: params.test_holdout=0."
        )
    if unknown := sorted(labels - set(classes)):
        raise raysearch.InputError(
            f"{data}: the model knows no class '{unknown[0]}'. Use its labels: "
            f"{', '.join(classes)}."
        )


def _choose_groups(clips: Sequence[Clip], wanted: dict[str, float]) -> set[str]:
    """In a fixed, arbitrary order, take each group that brings the counts nearer to `wanted`."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for clip in clips:
        groups[clip.group][clip.entry.label] += 1
    total = Counter(clip.entry.label for clip in clips)

    def miss(held: Counter[str]) -> tuple[int, int, float]:
        """Worst is to leave a class nothing to train on; next, to hold out none of it."""
        emptied = sum(held[label] == total[label] for label in wanted)
        lacking = sum(not held[label] for label in wanted)
        return emptied, lacking, sum(abs(held[label] / n - 1) for label, n in wanted.items())

    chosen, held = set(), Counter[str]()
    for group in sorted(groups, key=lambda name: hashlib.sha256(name.encode()).digest()):
        if miss(held + groups[group]) < miss(held):
            chosen.add(group)
            held += groups[group]
    return chosen


def _check_consistent(clips: Sequence[Clip]) -> None:
    """A clip has one label and one group, and a group has one split."""
    copies, members = {c.mark: c.entry for c in clips}, {c.group: c.entry for c in clips}
    for clip in clips:
        entry, copy, member = clip.entry, copies[clip.mark], members[clip.group]
        for field in ("label", "group"):
            if (ours := getattr(entry, field)) != (theirs := getattr(copy, field)):
                raise raysearch.InputError(
                    f"{entry.name} ({field} '{ours}') and {copy.name} ({field} '{theirs}') are the "
                    "same clip. Remove one."
                )
        if (ours := entry.split or "train") != (theirs := member.split or "train"):
            shared = f"of the group '{entry.group}'" if entry.group else "the same clip"
            raise raysearch.InputError(
                f"{entry.name} ({ours}) and {member.name} ({theirs}) are {shared}. Keep them in "
                "one split."
            )
