"""Spells the source that `search.learn_from` names so that it means the same from any folder."""

import os
import re
from pathlib import Path
from typing import Any

from ..._base.errors import InputError
from ..yaml.values import absolute

_SQLITE = re.compile(r"^sqlite(\+\w+)?:///")


def absolute_source(text: str, folder: Path) -> str:
    """Return a path, or the URL of a database server. Either may end in `#study`."""
    if re.match(r"[\w+]+://[^/@]*:.*@|[\w+]+://.*[?&;](password|passwd|pwd)=", text, re.IGNORECASE):
        raise InputError(
            "search.learn_from holds a password, which the study's files would keep. Leave it out, "
            "and give it to the database's driver, as in PGPASSWORD or ~/.pgpass."
        )
    text = _SQLITE.sub("", text)
    return text if "://" in text else absolute(text, folder)


def split_source(text: str) -> tuple[str, str | None]:
    """Part a storage from the name of its study. A file's own name may hold a `#` too."""
    for mark in re.finditer("#", "" if os.path.exists(text) else text):  # noqa: PTH110
        if "://" in text or os.path.isfile(text[: mark.start()]):  # noqa: PTH113
            return text[: mark.start()], text[mark.end() :]
    return text, None


def source_of(given: Any) -> str:
    """Return where an Optuna study or storage, or a study of ours, is stored."""
    if isinstance(path := getattr(given, "path", given), os.PathLike):
        return os.fspath(path)
    storage = getattr(given, "_storage", given)
    backend = getattr(storage, "_backend", storage)
    if not (place := getattr(backend, "url", None) or getattr(backend, "_file_path", None)):
        raise InputError(
            f"search.learn_from: a resumed study could not read this {type(given).__name__} again. "
            "Write it to a file and name that, as in study.trials_dataframe().to_csv('runs.csv')."
        )
    return f"{place}#{given.study_name}" if storage is not given else str(place)
