"""Reads YOLO and COCO labels. Boxes come out as n x 5: class, x0, y0, x1, y1, in 0..1."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import raysearch

from ...files import is_file, read_json, written_path

_SLACK = 0.5  # further outside the image than this, a number is no share of its side
_SHOWN = 5
_COCO_PARTS = {
    "categories": ("category", "an id and a name"),
    "images": ("image", "a file_name, an id that no other image has, and numbers for any size"),
    "annotations": (
        "annotation",
        "the image_id of an image, the category_id of a category, and a bbox of x, y, width and "
        "height",
    ),
}


@dataclass
class Findings:
    """Counts what was fixed in the labels, and lists what cannot be."""

    fixed: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)

    def raise_faults(self) -> None:
        if self.faults:
            more = len(self.faults) - _SHOWN
            rest = [f"... and {more} more bad labels."] if more > 0 else []
            raise raysearch.InputError("\n".join([*self.faults[:_SHOWN], *rest]))


@dataclass(frozen=True)
class CocoImage:
    """One image of a COCO file, with its annotations."""

    file: Path
    size: tuple[float, float] | None
    """Width and height, where the file gives them."""
    rows: list[tuple[str, float, float, float, float, bool]]
    """Category name, x, y, width, height in pixels, and whether it is a crowd."""


class Coco(NamedTuple):
    """The content of a COCO annotation file."""

    images: list[CocoImage]
    ids: dict[str, int | str]
    """The id of each category, by its name."""


def read_yolo(file: Path, classes: int, keypoint_values: int, findings: Findings) -> np.ndarray:
    """Read one label file. In a pose data set, `keypoint_values` numbers follow each box."""
    if not is_file(file):
        findings.fixed["images without a label file, taken as background"] += 1
        return tidy([], findings)
    rows = []
    for number, line in enumerate(raysearch.read_text(file).split("\n"), 1):
        if fields := line.partition("#")[0].split():
            try:
                rows.append(yolo_row(_without_keypoints(fields, keypoint_values), classes))
            except ValueError as error:
                findings.faults.append(f"{file}, line {number}: {error}")
    return tidy(rows, findings)


def _without_keypoints(fields: list[str], keypoint_values: int) -> list[str]:
    if not keypoint_values:
        return fields
    if len(fields) not in (5, 5 + keypoint_values):
        raise ValueError(
            f"the line has {len(fields)} numbers, but kpt_shape means 5 for the box and "
            f"{keypoint_values} for its keypoints. Fix the line, or kpt_shape in the data.yaml."
        )
    return fields[:5]


def yolo_row(fields: Sequence[Any], classes: int) -> tuple[float, ...]:
    try:
        label, *values = numbers = [float(text) for text in fields]
    except ValueError:
        numbers = [math.nan]
    polygon = len(numbers) > 6 and len(numbers) % 2 == 1
    if not all(map(math.isfinite, numbers)) or not (len(numbers) == 5 or polygon):
        raise ValueError(
            f"'{' '.join(map(str, fields))[:60]}' is no label. Write five numbers (class, centre "
            "x, centre y, width, height), or a class and a polygon's points."
        )
    if not (label.is_integer() and 0 <= label < classes):
        raise ValueError(
            f"there is no class {label:g}: names has {classes}, counted from 0. Fix the line, or "
            "add the name."
        )
    if (worst := max(values, key=lambda value: abs(value - 0.5))) > 1 + _SLACK or worst < -_SLACK:
        raise ValueError(
            f"{worst:g} looks like pixels. Divide x and width by the image's width, and y and "
            "height by its height."
        )
    if polygon:
        xs, ys = values[::2], values[1::2]
        return label, min(xs), min(ys), max(xs), max(ys)
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("the box has a negative side. Write its centre, width and height.")
    return label, x - width / 2, y - height / 2, x + width / 2, y + height / 2


def tidy(rows: Iterable[Sequence[float]], findings: Findings) -> np.ndarray:
    """Clip boxes to their image, and drop the empty and the repeated ones."""
    boxes = np.array(list(rows), np.float64).reshape(-1, 5)
    inside = boxes[:, 1:].clip(0, 1)
    outside = (abs(inside - boxes[:, 1:]) > 1e-5).any(1)  # more than six decimals' rounding
    boxes[:, 1:] = inside
    boxes = boxes.astype(np.float32)  # first, since it may round a sliver to nothing
    solid = boxes[(boxes[:, 3] > boxes[:, 1]) & (boxes[:, 4] > boxes[:, 2])]
    kept = solid[np.sort(np.unique(solid, axis=0, return_index=True)[1])]
    findings.fixed += Counter(
        {
            "boxes clipped to their image": int(outside.sum()),
            "boxes of no size dropped": len(boxes) - len(solid),
            "repeated boxes dropped": len(solid) - len(kept),
        }
    )
    return kept


def read_coco(file: Path) -> Coco:
    content, findings = read_json(file), Findings()
    names: dict[int | str, str] = {}
    ids: dict[str, int | str] = {}
    images: dict[int | str, CocoImage] = {}
    by_file: dict[Path, CocoImage] = {}  # merged exports list an image under several ids

    def add_category(entry: Any) -> None:
        key, name = _key(entry["id"]), str(entry["name"])
        names[key], ids[name] = name, key

    def add_image(entry: Any) -> None:
        size = float(entry.get("width") or 0), float(entry.get("height") or 0)
        path, known = written_path(entry["file_name"]), all(1 <= side < math.inf for side in size)
        image = by_file.setdefault(path, CocoImage(path, size if known else None, []))
        if images.setdefault(_key(entry["id"]), image) is not image:
            raise ValueError

    def add_annotation(entry: Any) -> None:
        x, y, width, height = box = [float(value) for value in entry["bbox"]]
        if not all(map(math.isfinite, box)) or min(width, height) < 0:
            raise ValueError
        key, crowd = _key(entry["category_id"]), bool(float(entry.get("iscrowd") or 0))
        images[_key(entry["image_id"])].rows.append((names[key], x, y, width, height, crowd))
        ids[names[key]] = key  # Roboflow adds an unused category of the same name

    for part, add in zip(_COCO_PARTS, (add_category, add_image, add_annotation), strict=True):
        entries = content.get(part) if isinstance(content, dict) else None
        entries = entries or [] if part == "annotations" else entries  # a test set may have none
        if not isinstance(entries, list):
            raise raysearch.InputError(
                f"{file} is no COCO json: it has no list of {part}. Export the labels as COCO."
            )
        for number, entry in enumerate(entries, 1):
            try:
                add(entry)
            except (LookupError, TypeError, ValueError, OverflowError, AttributeError):
                word, needs = _COCO_PARTS[part]
                shown = json.dumps(entry)[:120]
                findings.faults.append(f"{file}, {word} {number}: {shown} needs {needs}.")
        findings.raise_faults()
    return Coco(list(by_file.values()), ids)


def _key(value: Any) -> int | str:
    """Normalise an id, so that 1, 1.0 and "1" are the same."""
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() else text
