"""Finds the images and the label files that one entry of a split stands for. It opens no image."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import raysearch

from ...cache import once
from ...files import PICTURES, exists, files_in, is_file, read_lines, written_path
from .labels import Coco, CocoImage, read_coco

HEADERLESS = (".raw", ".bin")
CAMERA = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mef"),
    *(".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw"),
)
SUFFIXES = (*PICTURES, *HEADERLESS, *CAMERA, ".npy")
SPLITS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
EXPECTED = (
    "Name a data.yaml with train, val and names, a folder with images/, labels/ and classes.txt, "
    "or a folder with COCO json files."
)


class NoImages(raysearch.InputError):
    """The place that a split names does not exist, or holds no images."""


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
        """Pair each image with its labels."""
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


def find_part(path: Path, split: str, roots: list[Path]) -> Part:
    """Find the labels of a folder or a text list of images, or the images of a COCO json."""
    if path.suffix.lower() == ".json":
        bases = [b for root in (path.parent.parent, *roots) for b in (root, root / "images")]
        folders = [folder for base in bases for folder in named(base, split) if folder.is_dir()]
        return Part(coco=path, folders=[path.parent, path.parent / "images", *folders, *bases])
    images, first = (files_in(path, SUFFIXES), None) if path.is_dir() else _listed(path, roots)
    if not images:
        raise NoImages(f"There are no images in {path}. {EXPECTED}")
    tried = []
    for labels in _label_rules(images, first):
        if any(is_file(label) and label != path for label in labels):
            return Part(images, labels, listing=None if path.is_dir() else path)
        tried.append(labels[0])
    home = path if path.is_dir() else path.parent
    inside = json_files(home) if path.is_dir() else []
    nearby = [folder / "annotations" for folder in (home.parent, home.parent.parent, *roots)]
    if files := inside or [file for folder in nearby for file in coco_files(folder, split)]:
        return Part(coco=files[0], folders=[home, home / "images", home.parent, *roots])
    raise raysearch.InputError(
        f"There are no labels for {path}. Tried {', '.join(map(str, dict.fromkeys(tried)))}, and "
        "COCO json files in that folder and in annotations/. Put labels/ beside images/."
    )


def tails(path: Path) -> list[Path]:
    """List the endings of a path, longest first: where it may lie in a data set that has moved."""
    return [Path(*path.parts[start:]) for start in range(1, len(path.parts))]


def _listed(file: Path, roots: list[Path]) -> tuple[list[Path], str | None]:
    """Return the images of a text list, and the folder that its first entry names."""
    entries = [written_path(line) for line in read_lines(file)]
    base, skipped = _base_of(entries, [file.parent, *roots])
    entries = [Path(*entry.parts[skipped:]) for entry in entries]
    first = [part for part in entries[0].parts[:-1] if part not in ("..", "/")] if entries else []
    images = {Path(os.path.normpath(base / entry)) for entry in entries}
    return sorted(image for image in images if image.name), first[0] if first else None


def _base_of(entries: Sequence[Path], bases: Sequence[Path]) -> tuple[Path, int]:
    """Return the folder that a list's entries lie in, and how many leading parts they must lose.

    CVAT puts `data/` before each entry, and a list of absolute paths may have moved.
    """
    for skipped in range(max((len(entry.parts) for entry in entries), default=0)):
        endings = (Path(*entry.parts[skipped:]) for entry in entries)
        found = (base for ending in endings for base in bases if is_file(base / ending))
        if base := next(found, None):
            return base, skipped
    return bases[0], 0


def _label_rules(images: list[Path], first: str | None) -> Iterator[list[Path]]:
    """Yield the places where the label files may be, the likeliest first."""
    for folder in ("images", "npy", first, images[0].parent.name):
        if folder in images[0].parts[:-1]:
            yield [_renamed(image, str(folder)).with_suffix(".txt") for image in images]
    yield [image.with_suffix(".txt") for image in images]


def _renamed(image: Path, folder: str) -> Path:
    head, found, tail = image.as_posix().rpartition(f"/{folder}/")
    return Path(f"{head}/labels/{tail}") if found else image


def bears_name(text: str, split: str) -> bool:
    """Tell whether a name has the split's as a word, as train2017 and instances_train.json do."""
    words = "".join(c if c.isalpha() else " " for c in text.lower()).split()
    return any(word in SPLITS[split] for word in words)


def named(folder: Path, split: str) -> list[Path]:
    """List what in `folder` bears the split's name, the shortest name first."""
    inside = sorted(folder.iterdir()) if exists(folder) and folder.is_dir() else []
    found = [p for p in inside if not p.name.startswith(".") and bears_name(p.name, split)]
    return sorted(found, key=lambda path: len(path.name))


def json_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.json"))


def coco_files(folder: Path, split: str) -> list[Path]:
    files = [path for path in named(folder, split) if path.suffix.lower() == ".json"]
    return sorted(files, key=lambda path: not path.name.startswith("instances"))
