"""Finds the two domains in whatever `params.data` names."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import raysearch

from ..cache import cache_folder, stamp
from ..photographs import demo_domains

PUBLIC_URL = "https://efrosgans.eecs.berkeley.edu/cyclegan/datasets/{}.zip"
PUBLIC = (
    *("ae_photos", "apple2orange", "cezanne2photo", "facades", "grumpifycat", "horse2zebra"),
    *("iphone2dslr_flower", "maps", "monet2photo", "summer2winter_yosemite", "ukiyoe2photo"),
    "vangogh2photo",
)
LAYOUT = (
    "Expected a folder or zip with images in trainA/ and trainB/ (and, if you like, testA/ and "
    "testB/), two folders as 'params.data=[horses, zebras]', or a public set such as horse2zebra."
)


@dataclass(frozen=True)
class Source:
    train: Path | Iterable[Any]
    test: Path | Iterable[Any] | None = None


def find_domains(data: str | tuple[str, str] | None, size: int) -> tuple[Source, Source]:
    parts: Mapping[str, Any]
    if data is None:
        parts = dict(zip(("traina", "trainb"), demo_domains(size), strict=True))
    elif isinstance(data, tuple):
        parts = {"traina": Path(data[0]), "trainb": Path(data[1])}
    elif (made := raysearch.call_data_function(data)) is None:
        parts = _folders(_root(data))
    elif isinstance(made, Sequence) and len(made) == 2:
        parts = {"traina": made[0], "trainb": made[1]}
    elif isinstance(made, Mapping):
        parts = {str(name).lower(): images for name, images in made.items()}
    else:
        raise raysearch.InputError(
            f"{data} must return two data sets, or a dict by trainA, trainB."
        )
    for name in ("trainA", "trainB"):
        if name.lower() not in parts:
            raise raysearch.InputError(f"params.data: {data} has no {name}. {LAYOUT}")
    return Source(parts["traina"], parts.get("testa")), Source(parts["trainb"], parts.get("testb"))


def _root(data: str) -> Path:
    path = Path(data)
    if not path.exists():
        if data not in PUBLIC:
            raise raysearch.InputError(
                f"params.data: {data} does not exist. {LAYOUT} Public sets: {', '.join(PUBLIC)}."
            )
        path = raysearch.download(PUBLIC_URL.format(data))
    return path if path.is_dir() else _unpacked(path)


def _folders(root: Path) -> dict[str, Path]:
    inside = sorted(p for p in root.iterdir() if p.is_dir() and not _is_stray(p))
    named = {path.name.lower(): path for path in inside}
    if named.keys() & {"traina", "trainb", "testa", "testb", "train", "test"}:
        return named
    if len(inside) == 2:  # such as horses/ and zebras/
        return {"traina": inside[0], "trainb": inside[1]}
    return _folders(inside[0]) if len(inside) == 1 else {}  # a zip's own top folder


def _is_stray(folder: Path) -> bool:
    """Hidden, or written by raysearch when it was run in the data's own folder."""
    ours = ("study.json", "*/study.json", "export.json")
    return folder.name.startswith((".", "__")) or any(any(folder.glob(mark)) for mark in ours)


def _unpacked(archive: Path) -> Path:
    folder = cache_folder("unpacked") / stamp([archive])
    if not folder.is_dir():
        draft = tempfile.mkdtemp(dir=folder.parent)
        try:
            with zipfile.ZipFile(archive) as file:
                file.extractall(draft)
            Path(draft).rename(folder)
        except Exception as error:  # each compression raises its own type for a damaged file
            if not folder.is_dir():  # unless another worker got there first
                raise raysearch.InputError(f"Cannot unpack {archive}: {error}. {LAYOUT}") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder
