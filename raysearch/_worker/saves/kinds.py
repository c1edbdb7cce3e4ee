"""Tells from its content what a file is. Its name says nothing."""

import codecs
import csv
import re
import zipfile
from contextlib import suppress
from enum import IntEnum
from pathlib import Path, PurePath

_HEAD_BYTES = 4096

_RECORDS = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM....\0\0\0\0|II\*\0|MM\0\*|RIFF|%PDF|....ftyp|\x1aE\xdf\xa3"
    rb"|SQLite format 3|.{12,30}brain\.Event|:W&B",
    re.S,
)
"""How pictures, videos, databases, and the logs of TensorBoard and wandb begin."""
_WEIGHTS = re.compile(rb'.{5}\0\0\0\{"|\x89HDF|\x80\x02\x8a\nl\xfc\x9cF|GGUF', re.S)
"""How safetensors, HDF5, torch's older format and GGUF begin."""
_IN_WEIGHT_ARCHIVES = ("/data.pkl", ".weights.h5")
"""What the zip files of torch and of Keras hold."""


class Kind(IntEnum):
    """How sure it is that a file holds a model. The surest kind that a run saves is its model."""

    NO_MODEL = 0
    """A log, a picture, or a file that only names another."""
    TEXT = 1
    BINARY = 2
    WEIGHTS_FORMAT = 3
    TRAINED_WEIGHTS = 4
    """It was seen to hold the weights that an optimiser trained."""
    NAMED = 5
    """The user has said so."""


def kind_of(file: Path, folders: tuple[Path, ...] = ()) -> Kind:
    """Return what a file's format says. A file that names another in `folders` is a pointer."""
    with file.open("rb") as opened:
        head = opened.read(_HEAD_BYTES)
    if not head or _RECORDS.match(head):
        return Kind.NO_MODEL
    if _WEIGHTS.match(head) or (head.startswith(b"PK") and _is_weight_archive(file)):
        return Kind.WEIGHTS_FORMAT
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        return Kind.BINARY
    if "\0" in text:
        return Kind.BINARY
    lines = text.strip().splitlines()[: -1 if len(head) == _HEAD_BYTES else None]
    return Kind.NO_MODEL if _is_log(lines) or _is_pointer(lines, folders) else Kind.TEXT


def family_of(name: PurePath) -> str:
    """Return a name without its numbers, which is the same for each epoch's version of a file.

    >>> family_of(PurePath("run/epoch=12-loss=0.35.ckpt"))
    'run/epoch=#-loss=#.ckpt'
    """
    return re.sub(r"\d+(?:\.\d+)?", "#", str(name))


def _is_weight_archive(file: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return any(name.endswith(_IN_WEIGHT_ARCHIVES) for name in archive.namelist())
    return False


def _is_log(lines: list[str]) -> bool:
    """Whether the lines are JSON objects, or the rows of a table under a header."""
    if len(lines) < 2:
        return False
    if all(line.startswith("{") and line.endswith("}") for line in lines):
        return True
    with suppress(csv.Error):
        header, *rows = csv.reader(lines, delimiter=max(",\t;", key=lines[0].count))
        is_named = all(not re.match(r"\s*[-+.\d\[{]", cell) for cell in header)
        return is_named and len(header) > 1 and all(len(row) == len(header) for row in rows)
    return False


def _is_pointer(lines: list[str], folders: tuple[Path, ...]) -> bool:
    with suppress(OSError):  # a line that is too long for a path
        return len(lines) == 1 and any((folder / lines[0]).exists() for folder in folders)
    return False
