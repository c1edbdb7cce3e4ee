"""Finds the labelled clips in whatever `params.data` names. It opens none of them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import raysearch

from ..files import exists, files_in, is_file, written_path
from .tables import SUFFIXES, cell, read_table

CLIP_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".gif", ".npy")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
_LAYOUT = (
    "Expected a folder of clips for each class (smoke/a.mp4, clear/b.mp4), or a CSV or JSON list "
    "with a file and a label for each clip."
)


@dataclass(frozen=True)
class Entry:
    """A labelled clip as the data lists it, before it is opened."""

    source: Any
    """A path, or the frames themselves."""
    name: str
    label: str
    group: str = ""
    split: str = ""
    """Empty unless the data itself says."""


def find_entries(data: str, group: str | None) -> list[Entry]:
    if (made := raysearch.call_data_function(data)) is not None:
        return list(_from_function(data, made))
    if not exists(path := Path(data)):
        raise raysearch.InputError(f"params.data: {data} does not exist. {_LAYOUT}")
    if tables := _tables(path):
        return list(_from_tables(tables, group))
    if group:
        raise raysearch.InputError(
            f"params.group is '{group}', but {data} has no labels.csv to hold that column. Name "
            "the list as params.data, or set params.group=null."
        )
    if not (entries := list(_from_folders(path))):
        raise raysearch.InputError(f"params.data: {data} has no labelled clips. {_LAYOUT}")
    return entries


def listed_paths(data: str | None) -> list[Path]:
    """The lists and clips that `data` leads to, and does not itself hold."""
    if data is None or not exists(path := Path(data)):
        return []
    tables = _tables(path)
    paths = [*tables, *(entry.source for entry in _from_tables(tables, None))]
    return [file for file in paths if is_file(file) and not file.is_relative_to(path)]


def _tables(path: Path) -> dict[Path, str]:
    """Each list with its split. One named for training brings those named for the other splits."""
    if path.is_dir():
        lists = [
            file
            for file in files_in(path, SUFFIXES)
            if file.parent in (path, path / "split")
            and (file.stem.lower() == "labels" or _TRAIN.search(file.stem))
        ]
        if len(lists) > 1:
            names = ", ".join(str(file.relative_to(path)) for file in lists)
            raise raysearch.InputError(f"{path} has several lists: {names}. Name one of them.")
        return _tables(lists[0]) if lists else {}
    if path.suffix.lower() not in SUFFIXES:
        raise raysearch.InputError(f"params.data: {path} is no folder or list. {_LAYOUT}")
    if not _TRAIN.search(path.stem):
        return {path: ""}
    splits = {_TRAIN.sub(word, path.name).lower(): split for word, split in _SPLITS.items()}
    beside = sorted(path.parent.iterdir())
    return {file: splits[file.name.lower()] for file in beside if file.name.lower() in splits}


def _from_tables(tables: Mapping[Path, str], group: str | None) -> Iterator[Entry]:
    for table, split in tables.items():
        folders = (table.parent, table.parent / "rgb", table.parent.parent / "rgb")  # as in RISE
        for place, row in read_table(table, group).items():
            written = written_path(row["file"])
            tried = [folder / f"{written}{end}" for folder in folders for end in ("", ".npy")]
            file = next(filter(is_file, tried), tried[0])
            named = _split(row["split"], place) if row["split"] else split
            yield Entry(file, str(written), row["label"], row["group"], named)


def _from_folders(root: Path) -> Iterator[Entry]:
    """CLASS/clip, or SPLIT/CLASS/clip."""
    paths = [
        file.relative_to(root) for file in files_in(root, CLIP_SUFFIXES) if file.parent != root
    ]
    by_split = all(len(path.parts) > 2 and path.parts[0].lower() in _SPLITS for path in paths)
    for path in paths:
        split = _SPLITS[path.parts[0].lower()] if by_split else ""
        yield Entry(root / path, path.as_posix(), path.parts[1 if by_split else 0], split=split)


def _from_function(data: str, made: Any) -> Iterator[Entry]:
    for key, items in made.items() if isinstance(made, Mapping) else [("", made)]:
        split = key and _split(str(key), data)
        try:
            for number, (clip, label, *group) in enumerate(items):
                is_path = isinstance(clip, str | Path)
                name = str(clip) if is_path else f"{key} item {number}".strip()
                source = Path(clip).resolve() if is_path else clip
                label, *group = (v.item() if hasattr(v, "item") else v for v in (label, *group))
                yield Entry(source, name, cell(label), cell(group[0]) if group else "", split)
        except (TypeError, ValueError, RuntimeError) as error:
            raise raysearch.InputError(
                f"{data} must return (clip, label) or (clip, label, group) items, or a dict of "
                f"such data sets by split: {error}"
            ) from error


def _split(name: str, place: str) -> str:
    if name.lower() not in _SPLITS:
        raise raysearch.InputError(f"{place}: '{name}' is no split. Use train, validation or test.")
    return _SPLITS[name.lower()]
