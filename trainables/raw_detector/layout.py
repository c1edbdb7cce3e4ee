"""Finds each split's images and label files, from a data.yaml or a folder. It opens no image."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

import raysearch

from ..cache import once
from ..files import PICTURES, exists, files_in, is_file, read_lines, written_path
from .labels import Coco, CocoImage, read_coco

HEADERLESS = (".raw", ".bin")
CAMERA = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mef"),
    *(".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw"),
)
SUFFIXES = (*PICTURES, *HEADERLESS, *CAMERA, ".npy")
SPLITS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
EXPECTED = (
    "Name a data.yaml with train, val and names, or a folder with train/ and val/ that have COCO "
    "json files."
)
_MOST_CLASSES = 100_000
_NOTHING: tuple[object, ...] = ("", "null", "~", [])


@dataclass(frozen=True)
class Part:
    """Images with their YOLO label files, or a COCO json with the folders to find its images in."""

    images: list[Path] = field(default_factory=list)
    labels: list[Path] = field(default_factory=list)
    coco: Path | None = None
    folders: list[Path] = field(default_factory=list)
    listing: Path | None = None
    """The text file that lists the images, if one does."""

    def annotations(self) -> Coco:
        return once(read_coco, self.coco, watching=[self.coco]) if self.coco else Coco([], {})

    def pairs(self) -> list[tuple[Path, Path | CocoImage]]:
        """Each image with its labels."""
        if self.coco is None:
            return list(zip(self.images, self.labels, strict=True))
        images = self.annotations().images
        found = (f for image in images for f in self.folders if is_file(f / image.file))
        if (folder := next(found, None)) is None and images:
            tried = ", ".join(map(str, dict.fromkeys(self.folders)))
            raise raysearch.InputError(
                f"{self.coco} names images such as {images[0].file}, which are in none of "
                f"{tried}. Move them there, or name their folder in a data.yaml."
            )
        return [(Path(str(folder), image.file), image) for image in images]


@dataclass(frozen=True)
class Layout:
    source: Path
    names: list[str] | None
    splits: dict[str, list[Part]]
    notes: list[str]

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
        raise raysearch.InputError(f"{file}{line}: {problem}. Mend the YAML.") from None
    content = content if isinstance(content, dict) else {}
    content = {key: value for key, value in content.items() if value not in _NOTHING}
    here, root = file.parent, written_path(_texts(content, "path", file)[0])
    roots = [here / root, here.parent / root, here]
    splits: dict[str, list[Part]] = {}
    notes: list[str] = []
    for split, keys in SPLITS.items():
        if key := next((key for key in keys if key in content), None):
            entries = _texts(content, key, file)
            with _optional_if_test(split, notes):
                found = [_locate(entry, roots, f"{file}: {key}") for entry in entries]
                splits[split] = [_part(path, split, roots) for path in found]
    if not splits:
        raise raysearch.InputError(f"{file} names no train or val images. {EXPECTED}")
    return Layout(file, _names(content, file), splits, notes)


def _texts(content: dict[str, Any], key: str, file: Path) -> list[str]:
    value = content.get(key, ".")
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) and text for text in texts):
        raise raysearch.InputError(f"{file}: {key} must be a path, or a list of paths. Mend it.")
    return texts


def _from_folder(root: Path) -> Layout:
    splits: dict[str, list[Part]] = {}
    notes: list[str] = []
    for split in SPLITS:
        folders = [f for base in (root, root / "images") for f in _named(base, split) if f.is_dir()]
        if found := folders[:1] or _coco_files(root / "annotations", split)[:1]:
            with _optional_if_test(split, notes):
                splits[split] = [_part(found[0], split, [root])]
    if not splits:
        raise raysearch.InputError(
            f"params.data: found none of data.yaml, train/, images/train/ and "
            f"annotations/*train*.json in {root}. {EXPECTED}"
        )
    listed = [path for path in (root / "classes.txt", root / "obj.names") if path.is_file()]
    return Layout(root, read_lines(listed[0]) if listed else None, splits, notes)


@contextmanager
def _optional_if_test(split: str, notes: list[str]) -> Iterator[None]:
    """Roboflow names a test split that it did not export, and COCO's own has no labels."""
    try:
        yield
    except raysearch.InputError as error:
        if split != "test":
            raise
        notes.append(f"There is no test split: {str(error).partition('. ')[0]}.")


def _names(content: dict[str, Any], file: Path) -> list[str] | None:
    def is_count(text: object) -> bool:
        return isinstance(text, str) and text.isdecimal() and float(text) < _MOST_CLASSES

    names = content.get("names")
    if isinstance(names, dict) and all(map(is_count, names)):
        numbered = {int(float(key)): name for key, name in names.items()}
        names = [numbered.get(i, str(i)) for i in range(max(numbered, default=-1) + 1)]
    elif names is None and is_count(content.get("nc")):
        names = [str(i) for i in range(int(float(content["nc"])))]
    if names is None or (isinstance(names, list) and all(isinstance(n, str) for n in names)):
        return names or None
    raise raysearch.InputError(f"{file}: names must be a list, or a map from 0, 1, ... to names.")


def _locate(entry: str, roots: list[Path], place: str) -> Path:
    entry = entry.replace("\\", "/")
    forms = (entry, entry.removeprefix("../"))  # Roboflow writes ../train for ./train
    paths = (root / written_path(form) for form in forms for root in roots)
    tried = list(dict.fromkeys(Path(os.path.normpath(path)) for path in paths))
    # The data.yaml's own folder first: a neighbour's train/ must not be taken for Roboflow's.
    tried.sort(key=lambda path: entry.startswith("../") and not path.is_relative_to(roots[-1]))
    if found := next(filter(exists, tried), None):
        return found
    raise raysearch.InputError(
        f"{place} is '{entry}', which was not found. Tried {', '.join(map(str, tried))}. Mend it, "
        "or give the data's root as `path`."
    )


def _part(path: Path, split: str, roots: list[Path]) -> Part:
    if path.suffix.lower() == ".json":
        bases = [b for root in (path.parent.parent, *roots) for b in (root, root / "images")]
        named = [folder for base in bases for folder in _named(base, split) if folder.is_dir()]
        return Part(coco=path, folders=[path.parent, path.parent / "images", *named, *bases])
    images, first = (files_in(path, SUFFIXES), None) if path.is_dir() else _listed(path, roots)
    if not images:
        raise raysearch.InputError(f"There are no images in {path}. {EXPECTED}")
    tried = []
    for labels in _label_rules(images, first):
        if any(is_file(label) and label != path for label in labels):
            return Part(images, labels, listing=None if path.is_dir() else path)
        tried.append(labels[0])
    home = path if path.is_dir() else path.parent
    inside = sorted(f for f in home.glob("*.json") if path.is_dir() and not f.name.startswith("."))
    nearby = [folder / "annotations" for folder in (home.parent, home.parent.parent, *roots)]
    if files := inside or [file for folder in nearby for file in _coco_files(folder, split)]:
        return Part(coco=files[0], folders=[home, home / "images", home.parent, *roots])
    raise raysearch.InputError(
        f"There are no labels for {path}. Tried {', '.join(map(str, dict.fromkeys(tried)))}, and "
        "COCO json files in that folder and in annotations/. Put labels/ beside images/."
    )


def _listed(file: Path, roots: list[Path]) -> tuple[list[Path], str | None]:
    """The images of a text list, and the folder that its first entry names."""
    entries = [written_path(line) for line in read_lines(file)]
    bases = [file.parent, *roots]
    found = (base for entry in entries for base in bases if exists(base / entry))
    base = next(found, file.parent)
    first = [part for part in entries[0].parts[:-1] if part not in ("..", "/")] if entries else []
    images = {Path(os.path.normpath(base / entry)) for entry in entries}
    return sorted(image for image in images if image.name), first[0] if first else None


def _label_rules(images: list[Path], first: str | None) -> Iterator[list[Path]]:
    """Where the label files may be, the likeliest place first."""
    for folder in ("images", "npy", first, images[0].parent.name):
        if folder in images[0].parts[:-1]:
            yield [_renamed(image, str(folder)).with_suffix(".txt") for image in images]
    yield [image.with_suffix(".txt") for image in images]


def _renamed(image: Path, folder: str) -> Path:
    head, found, tail = image.as_posix().rpartition(f"/{folder}/")
    return Path(f"{head}/labels/{tail}") if found else image


def _named(folder: Path, split: str) -> list[Path]:
    """What in `folder` bears the split's name, as train2017 or instances_train.json do."""

    def words(path: Path) -> list[str]:
        return "".join(c if c.isalpha() else " " for c in path.name.lower()).split()

    inside = sorted(folder.iterdir()) if exists(folder) and folder.is_dir() else []
    named = [p for p in inside if not p.name.startswith(".") and {*words(p)} & {*SPLITS[split]}]
    return sorted(named, key=lambda path: len(path.name))


def _coco_files(folder: Path, split: str) -> list[Path]:
    files = [path for path in _named(folder, split) if path.suffix.lower() == ".json"]
    return sorted(files, key=lambda path: not path.name.startswith("instances"))
