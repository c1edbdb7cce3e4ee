"""Reads whatever `params.data` names into checked lists of labelled images."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

import raysearch

from ...cache import survey
from ...data import bit_depth, fingerprint
from ...files import PICTURES, Unreadable, some_of, warn_skipped, with_progress
from ..spec import Params, Sensor
from .decoding import decode, from_array, is_display, is_raw
from .demo import demo_data
from .labels import CocoImage, Findings, read_yolo, tidy, yolo_row
from .layout import Layout, find_layout
from .parts import SPLITS
from .splits import split_up


@dataclass(frozen=True)
class Item:
    """One labelled image."""

    name: str
    path: Path | None
    load: Callable[[], np.ndarray]
    height: int
    width: int
    fingerprint: int
    boxes: np.ndarray
    """n x 5: class, x0, y0, x1, y1, in 0..1."""
    crowds: np.ndarray = field(default_factory=lambda: np.zeros((0, 5), np.float32))
    """COCO's crowd regions: not trained on, and a detection in one is neither right nor wrong."""


@dataclass(frozen=True)
class Catalogue:
    """A checked data set: its classes, and the images of each split."""

    kind: str
    """Never `auto`."""
    names: list[str]
    ids: list[Any]
    """The id of each class in the user's own labels."""
    splits: dict[str, list[Item]]
    notes: list[str]
    skipped: list[str] = field(default_factory=list)
    """The images that are missing, damaged, tiny or oversized."""
    orphans: list[Path] = field(default_factory=list)
    """The label files whose image is missing."""
    bits: int | None = None
    """The bit depth that its 16-bit pictures use, if it has any and they are not RAW."""
    held_out: bool = False
    """Whether `val` was taken out of `train`, for want of one."""

    def warn_of_losses(self) -> None:
        warn_skipped(self.skipped, "image")
        if self.orphans:
            logging.getLogger("raysearch").warning(
                "%d label file(s) have no image, and are not used: %s. Look in %s.",
                len(self.orphans),
                some_of([file.name for file in self.orphans]),
                self.orphans[0].parent,
            )


def read_catalogue(params: Params, trained_at: int | None = None) -> Catalogue:
    """Read and check the data. `trained_at` is the bit depth that a loaded model was trained at."""
    findings = Findings()
    made = demo_data() if params.data is None else raysearch.call_data_function(params.data)
    if made is None:
        found = _Files(find_layout(Path(str(params.data))), params, findings).read(trained_at)
    else:
        found = _from_function(made, params, findings)
    findings.raise_faults()
    if fixed := ", ".join(f"{count} {what}" for what, count in findings.fixed.items()):
        found.notes.append(f"Labels: {fixed}.")
    splits, notes, held_out = split_up(found.splits, params)
    found = replace(found, splits=splits, notes=found.notes + notes, held_out=held_out)
    return _one_class(found) if params.loader.single_class else found


class _Files:
    """Reads a layout's images and label files into items."""

    def __init__(self, layout: Layout, params: Params, findings: Findings) -> None:
        self.layout, self.params, self.findings = layout, params, findings
        parts = [part for split in layout.splits.values() for part in split]
        coco = [part.annotations() for part in parts]
        if layout.names is None and any(part.coco is None for part in parts):
            raise raysearch.InputError(
                f"{layout.source} does not name the classes. Write a data.yaml with train, val "
                "and `names: [cat, dog]`."
            )
        ids = {name: key for file in reversed(coco) for name, key in file.ids.items()}
        used = {row[0] for file in coco for image in file.images for row in image.rows}
        self.names = layout.names or sorted(used, key=lambda n: (str(ids[n]).zfill(20), n))
        self.ids = [ids.get(name, index) for index, name in enumerate(self.names)]
        if unknown := sorted(used - {*self.names}):
            findings.faults.append(f"{layout.source}: names lacks '{unknown[0]}'. Add it.")
        findings.raise_faults()

    def read(self, trained_at: int | None) -> Catalogue:
        params, listed, twins = self.params, {}, 0
        for split, parts in self.layout.splits.items():
            labelled = {path: label for part in parts for path, label in part.pairs()}
            kept = _without_twins(labelled, params.kind)
            twins += len(labelled) - len(kept)
            listed[split] = sorted(kept.items())[: params.loader.limit or None]
        paths = [path for pairs in listed.values() for path, _ in pairs]
        kind = self._kind(paths)
        bits = bit_depth(paths, trained_at) if is_display(kind) else None
        splits: dict[str, list[Item]] = {split: [] for split in listed}
        skipped = []
        for split, pairs in listed.items():
            surveyed = survey(_examined, [path for path, _ in pairs], kind, params.raw, bits)
            labelled_files = with_progress(pairs, "Reading labels")
            for (path, label), facts in zip(labelled_files, surveyed, strict=True):
                if facts is None:
                    skipped.append(path.name)
                    continue
                height, width, mark = facts
                load = partial(decode, path, kind, params.raw, bits)
                boxes = self._boxes(label, height, width)
                splits[split].append(Item(path.name, path, load, height, width, mark, *boxes))
            if pairs and not splits[split]:
                raise raysearch.InputError(
                    f"None of the {split} images, such as {pairs[0][0]}, can be read. Check that "
                    "they are whole, and for headerless ones params.raw.width and height."
                )
        notes = list(self.layout.notes)
        if twins:
            notes.append(
                f"Left out {twins} file(s) that are there both as RAW and as a picture. Of each "
                "pair, params.kind=real takes the RAW."
            )
        orphans = self.layout.orphans()
        return Catalogue(kind, self.names, self.ids, splits, notes, skipped, orphans, bits)

    def _kind(self, paths: Sequence[Path]) -> str:
        kind, raw = self.params.kind, self.params.raw
        if kind == "auto":
            sample = paths[:: max(1, len(paths) // 20)]
            kind = (
                "real" if raw.order or 2 * sum(map(is_raw, sample)) > len(sample) else "synthetic"
            )
        sensor_data = (p for p in paths if p.suffix.lower() not in (".png", ".tif", ".tiff"))
        if is_display(kind) and (path := next(filter(is_raw, sensor_data), None)):
            raise raysearch.InputError(
                f"{path} is RAW, but the {kind} kind takes sRGB pictures. Give params.kind=real."
            )
        return kind

    def _boxes(self, label: Path | CocoImage, height: int, width: int) -> list[np.ndarray]:
        if isinstance(label, Path):
            return [read_yolo(label, len(self.names), self.layout.keypoint_values, self.findings)]
        across, down = label.size or (width, height)
        if (across, down) == (height, width):  # the size as stored, before its EXIF rotation
            across, down = width, height
        rows: dict[bool, list[Any]] = {False: [], True: []}
        for name, x, y, w, h, crowd in label.rows:
            corners = x / across, y / down, (x + w) / across, (y + h) / down
            rows[crowd].append((self.names.index(name), *corners))
        return [tidy(part, self.findings) for part in rows.values()]


def _without_twins(labelled: dict[Path, Any], kind: str) -> dict[Path, Any]:
    """Of a picture and a RAW file of one name, keep the one for `kind`; `auto` keeps the picture.

    Cameras write both, and so does Ultralytics' cache.
    """
    wants_picture = kind == "auto" or is_display(kind)
    wanted = {p for p in labelled if (p.suffix.lower() in PICTURES) == wants_picture}
    stems = {(path.parent, path.stem) for path in wanted}
    return {p: v for p, v in labelled.items() if p in wanted or (p.parent, p.stem) not in stems}


def _examined(
    path: Path, kind: str, sensor: Sensor, bits: int | None
) -> tuple[int, int, int] | None:
    try:
        return _facts_of(decode(path, kind, sensor, bits))
    except Unreadable:
        return None


def _facts_of(image: np.ndarray) -> tuple[int, int, int]:
    """Return the height, the width and the fingerprint."""
    eight_bits = image if image.dtype == np.uint8 else (image * 255).round().astype(np.uint8)
    return image.shape[0], image.shape[1], fingerprint(eight_bits)


def _from_function(made: Any, params: Params, findings: Findings) -> Catalogue:
    expected = (
        f"{params.data} must return a dict of names (a list), and train, val and test data sets "
        "whose items are an image and its rows of class, centre x, centre y, width and height."
    )
    if not (isinstance(made, Mapping) and made.get("names")):
        raise raysearch.InputError(expected)
    names, kind = [str(name) for name in made["names"]], str(params.kind)
    splits: dict[str, list[Item]] = {}
    for split, keys in SPLITS.items():
        dataset = next((made[key] for key in keys if made.get(key) is not None), ())
        try:
            for index in range(len(dataset))[: params.loader.limit or None]:
                image, rows = dataset[index]
                if kind == "auto":
                    kind = "synthetic" if _as_array(image).dtype == np.uint8 else "real"
                load, name = (
                    partial(_from_dataset, dataset, index, kind, params),
                    f"{split}[{index}]",
                )
                boxes = []
                for row in rows:
                    try:
                        boxes.append(yolo_row(row, len(names)))
                    except ValueError as error:
                        findings.faults.append(f"{params.data}, {name}: {error}")
                item = Item(name, None, load, *_facts_of(load()), tidy(boxes, findings))
                splits.setdefault(split, []).append(item)
        except raysearch.InputError:
            raise
        except (TypeError, ValueError) as error:
            raise raysearch.InputError(f"{expected} In {split}: {error}") from error
    return Catalogue(kind, names, list(range(len(names))), splits, [])


def _from_dataset(dataset: Any, index: int, kind: str, params: Params) -> np.ndarray:
    image = from_array(_as_array(dataset[index][0]), kind, params.raw, f"Image {index}")
    as_bytes = is_display(kind) and image.dtype != np.uint8
    return (image * 255).round().astype(np.uint8) if as_bytes else image


def _as_array(image: Any) -> np.ndarray:
    if isinstance(image, Tensor) and image.ndim == 3:
        image = image.permute(1, 2, 0)
    return np.asarray(image.convert("RGB") if isinstance(image, Image.Image) else image)


def _one_class(found: Catalogue) -> Catalogue:
    keep = np.array([0, 1, 1, 1, 1], np.float32)
    splits = {
        split: [replace(item, boxes=item.boxes * keep, crowds=item.crowds * keep) for item in items]
        for split, items in found.splits.items()
    }
    return replace(found, names=["object"], ids=[0], splits=splits)
