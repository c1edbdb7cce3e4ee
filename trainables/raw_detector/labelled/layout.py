"""Finds each split's images and label files, from a data.yaml or a folder. It opens no image."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

import raysearch

from ...files import exists, is_file, read_lines, written_path
from .parts import (
    EXPECTED,
    SPLITS,
    NoImages,
    Part,
    bears_name,
    coco_files,
    find_part,
    json_files,
    named,
    tails,
)

_MOST_CLASSES = 100_000
_NOTHING: tuple[object, ...] = ("", "null", "~", [])
_YOLO_ROW = re.compile(r"\s*[\d.]+([ \t]+[-+\d.e]+){4}")


@dataclass(frozen=True)
class Layout:
    """Where a data set keeps each split's images and labels."""

    source: Path
    names: list[str] | None
    splits: dict[str, list[Part]]
    notes: list[str]
    keypoint_values: int = 0
    """How many numbers follow the box in each row of a pose data set."""

    def orphans(self) -> list[Path]:
        """List the YOLO label files that have no image. A text list may leave out what it likes."""
        parts = [part for split in self.splits.values() for part in split]
        used = {label for part in parts for label in part.labels}
        folders = {label.parent for part in parts if not part.listing for label in part.labels}
        spare = {file for folder in folders for file in folder.glob("[!.]*.txt")} - used
        return sorted(filter(_holds_labels, spare))

    def paths(self) -> list[Path]:
        parts = [part for split in self.splits.values() for part in split]
        files = [f for part in parts for f in chain((part.coco, part.listing), *part.pairs())]
        return [
            file for file in dict.fromkeys(f for f in files if isinstance(f, Path)) if is_file(file)
        ]


def find_layout(source: Path) -> Layout:
    if exists(source) and source.is_dir():
        named = [source / f"{n}.{s}" for n in ("data", "dataset") for s in ("yaml", "yml")]
        if found := next((path for path in named if path.is_file()), None):
            return _from_yaml(found)
        return _from_folder(source)
    if not is_file(source) or source.suffix.lower() not in (".yaml", ".yml"):
        fault = "is no data.yaml" if exists(source) else "does not exist"
        raise raysearch.InputError(f"params.data: {source} {fault}. {EXPECTED}")
    return _from_yaml(source)


def _from_yaml(file: Path) -> Layout:
    text = raysearch.read_text(file)
    try:
        # Every value stays text, so that a class called `no` or `007` keeps its name.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        line, problem = f", line {mark.line + 1}" if mark else "", getattr(error, "problem", error)
        raise raysearch.InputError(f"{file}{line}: {problem}. Fix the YAML.") from None
    content = content if isinstance(content, dict) else {}
    content = {key: value for key, value in content.items() if value not in _NOTHING}
    here, root = file.parent, written_path(_texts(content, "path", file)[0])
    roots = [here / root, here.parent / root, here]
    splits: dict[str, list[Part]] = {}
    notes: list[str] = []
    for split, keys in SPLITS.items():
        if key := next((key for key in keys if key in content), None):
            entries = _texts(content, key, file)
            with _optional(split, notes, alone=len(entries) == 1):
                found = [_locate(entry, split, roots, f"{file}: {key}", notes) for entry in entries]
                splits[split] = [find_part(path, split, roots) for path in found]
    if not splits:
        raise raysearch.InputError(" ".join([f"{file} leads to no images.", *notes, EXPECTED]))
    return Layout(file, _names(content, file), splits, notes, _keypoint_values(content, file))


def _texts(content: dict[str, Any], key: str, file: Path) -> list[str]:
    value = content.get(key, ".")
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) and text for text in texts):
        raise raysearch.InputError(f"{file}: {key} must be a path, or a list of paths. Fix it.")
    return texts


def _from_folder(root: Path) -> Layout:
    splits: dict[str, list[Part]] = {}
    notes: list[str] = []
    for split in SPLITS:
        folders = [f for base in (root, root / "images") for f in named(base, split) if f.is_dir()]
        if found := folders[:1] or coco_files(root / "annotations", split)[:1]:
            with _optional(split, notes):
                splits[split] = [find_part(found[0], split, [root])]
    listed = [path for path in (root / "classes.txt", root / "obj.names") if path.is_file()]
    names = read_lines(listed[0]) if listed else None
    return Layout(root, names, splits or {"train": [_unsplit(root)]}, notes)


def _unsplit(root: Path) -> Part:
    """Read a folder that has no splits, as Label Studio, LabelImg and CVAT export them."""
    images = root / "images" if (root / "images").is_dir() else root
    coco = json_files(root / "annotations") or json_files(root)
    if len(coco) == 1 and not any(root.glob("labels/*.txt")):
        return Part(coco=coco[0], folders=[images, root, *sorted(images.glob("*/"))])
    return find_part(images, "train", [root])


@contextmanager
def _optional(split: str, notes: list[str], alone: bool = True) -> Iterator[None]:
    """Turn the error of an absent split into a note.

    Roboflow names splits that it did not export, and COCO's own test split has no labels. `val` is
    absent only if its one entry has no images: to pass over a part of it would change the score.
    """
    try:
        yield
    except raysearch.InputError as error:
        absent = split == "test" or (split == "val" and alone and isinstance(error, NoImages))
        if not absent:
            raise
        notes.append(f"There is no {split} split: {str(error).partition('. ')[0]}.")


def _is_count(text: object) -> bool:
    return isinstance(text, str) and text.isdecimal() and float(text) < _MOST_CLASSES


def _keypoint_values(content: dict[str, Any], file: Path) -> int:
    shape = content.get("kpt_shape", ["0", "0"])
    if not (isinstance(shape, list) and len(shape) == 2 and all(map(_is_count, shape))):
        raise raysearch.InputError(f"{file}: kpt_shape must be two counts, such as [17, 3].")
    return math.prod(int(float(count)) for count in shape)


def _holds_labels(file: Path) -> bool:
    try:
        return _YOLO_ROW.match(raysearch.read_text(file)) is not None
    except raysearch.InputError:
        return False


def _names(content: dict[str, Any], file: Path) -> list[str] | None:
    names = content.get("names")
    if isinstance(names, dict) and all(map(_is_count, names)):
        numbered = {int(float(key)): name for key, name in names.items()}
        names = [numbered.get(i, str(i)) for i in range(max(numbered, default=-1) + 1)]
    elif names is None and _is_count(content.get("nc")):
        names = [str(i) for i in range(int(float(content["nc"])))]
    if names is None or (isinstance(names, list) and all(isinstance(n, str) for n in names)):
        return names or None
    raise raysearch.InputError(f"{file}: names must be a list, or a map from 0, 1, ... to names.")


def _locate(entry: str, split: str, roots: list[Path], place: str, notes: list[str]) -> Path:
    """Find what an entry of a data.yaml names. The last of `roots` is the file's own folder."""
    entry, here = entry.replace("\\", "/"), roots[-1]
    forms = (entry, entry.removeprefix("../"))  # Roboflow writes ../train for ./train
    paths = (root / written_path(form) for form in forms for root in roots)
    tried = list(dict.fromkeys(Path(os.path.normpath(path)) for path in paths))
    # The data.yaml's own folder first: a neighbour's train/ must not be taken for Roboflow's.
    tried.sort(key=lambda path: entry.startswith("../") and not path.is_relative_to(here))
    if found := next(filter(exists, tried), None):
        return found
    # An ending must keep the split's name, or `old/val/images` could become `images`.
    endings = [tail for tail in tails(Path(entry)) if bears_name(str(tail), split)]
    if moved := next((here / tail for tail in endings if exists(here / tail)), None):
        notes.append(f"{entry} was not found, so {split} is read from {moved}.")
        return moved
    raise NoImages(
        f"{place} is '{entry}', which was not found. Tried {', '.join(map(str, tried))}. Fix it, "
        "or give the data's root as `path`."
    )
