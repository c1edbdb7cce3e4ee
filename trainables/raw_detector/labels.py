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

from ..files import is_file, read_json, written_path

_SLACK = 0.5  # further outside the image than this, a number is no share of its side
_SHOWN = 5


@dataclass
class Findings:
    """What was mended in the labels, and what cannot be."""

    mended: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)

    def raise_faults(self) -> None:
        if self.faults:
            more = len(self.faults) - _SHOWN
            rest = [f"... and {more} more bad labels."] if more > 0 else []
            raise raysearch.InputError("\n".join([*self.faults[:_SHOWN], *rest]))


@dataclass(frozen=True)
class CocoImage:
    file: Path
    size: tuple[float, float] | None
    """Width and height, where the file gives them."""
    rows: list[tuple[str, float, float, float, float, bool]]
    """Category name, x, y, width, height in pixels, and whether it is a crowd."""


class Coco(NamedTuple):
    images: list[CocoImage]
    ids: dict[str, Any]
    """Of each category, by its name."""


def read_yolo(file: Path, classes: int, findings: Findings) -> np.ndarray:
    if not is_file(file):
        findings.mended["images without a label file, taken as background"] += 1
        return tidy([], findings)
    rows = []
    for number, line in enumerate(raysearch.read_text(file).split("\n"), 1):
        if fields := line.partition("#")[0].split():
            try:
                rows.append(yolo_row(fields, classes))
            except ValueError as error:
                findings.faults.append(f"{file}, line {number}: {error}")
    return tidy(rows, findings)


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
            f"there is no class {label:g}: names has {classes}, counted from 0. Mend the line, or "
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
    """Clipped to the image, without empty boxes and repeats."""
    boxes = np.array(list(rows), np.float64).reshape(-1, 5)
    inside = boxes[:, 1:].clip(0, 1)
    outside = (abs(inside - boxes[:, 1:]) > 1e-5).any(1)  # more than six decimals' rounding
    boxes[:, 1:] = inside
    boxes = boxes.astype(np.float32)  # first, since it may round a sliver to nothing
    solid = boxes[(boxes[:, 3] > boxes[:, 1]) & (boxes[:, 4] > boxes[:, 2])]
    kept = solid[np.sort(np.unique(solid, axis=0, return_index=True)[1])]
    findings.mended += Counter(
        {
            "boxes clipped to their image": int(outside.sum()),
            "boxes of no size dropped": len(boxes) - len(solid),
            "repeated boxes dropped": len(solid) - len(kept),
        }
    )
    return kept


def read_coco(file: Path) -> Coco:
    content, findings = read_json(file), Findings()
    try:
        categories = {_key(entry["id"]): entry for entry in content["categories"]}
        names = {key: str(entry["name"]) for key, entry in categories.items()}
        by_file: dict[Path, CocoImage] = {}  # merged exports list an image under several ids
        images: dict[str, CocoImage] = {}
        for entry in content["images"]:
            image = _coco_image(entry)
            image = by_file.setdefault(image.file, image)
            if (first := images.setdefault(_key(entry["id"]), image)) is not image:
                findings.faults.append(
                    f"{file}: {first.file} and {image.file} share the id {entry['id']}, so their "
                    "boxes cannot be told apart. Give each image its own."
                )
        annotations = list(content.get("annotations") or ())
    except (LookupError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise raysearch.InputError(
            f"{file} is no COCO json ({type(error).__name__}: {error}). It needs images with id "
            "and file_name, categories with id and name, and annotations."
        ) from None
    ids = {names[key]: entry["id"] for key, entry in categories.items()}
    for number, entry in enumerate(annotations, 1):
        try:
            x, y, width, height = box = [float(value) for value in entry["bbox"]]
            if not all(map(math.isfinite, box)) or min(width, height) < 0:
                raise ValueError
            key, crowd = _key(entry["category_id"]), bool(float(entry.get("iscrowd") or 0))
            images[_key(entry["image_id"])].rows.append((names[key], x, y, width, height, crowd))
            ids[names[key]] = categories[key]["id"]  # Roboflow adds an unused one of the same name
        except (LookupError, TypeError, ValueError, OverflowError):
            findings.faults.append(
                f"{file}, annotation {number}: {json.dumps(entry)[:120]} needs the image_id of an "
                "image, the category_id of a category, and a bbox of x, y, width and height."
            )
    findings.raise_faults()
    return Coco(list(by_file.values()), ids)


def _key(value: Any) -> str:
    """1, 1.0 and "1" are one id."""
    return str(value).removesuffix(".0")


def _coco_image(entry: dict[str, Any]) -> CocoImage:
    size = float(entry.get("width") or 0), float(entry.get("height") or 0)
    known = all(1 <= side < math.inf for side in size)
    return CocoImage(written_path(entry["file_name"]), size if known else None, [])
