"""Requests to a study from other processes. Each is a file, so it survives a kill.

The driver stays the one writer of the record. It deletes a request once its effect is recorded.
"""

import json
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .._base.files import write_whole
from .._base.nested import with_any_keys, with_text_keys
from .folder import StudyFolder

Kind = Literal["add", "stop_trial", "stop_study", "budget"]


@dataclass(frozen=True)
class Request:
    path: Path
    kind: Kind
    value: Any
    """A point's searched values by name, a trial's number, or the changed keys of the budget."""
    time: float

    @property
    def id(self) -> str:
        return self.path.stem

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)


def post(folder: StudyFolder, kind: Kind, value: Any = None, id: str | None = None) -> None:
    """Leave a request. One that is posted twice under the same `id` takes effect once."""
    content = {"kind": kind, "value": value, "time": time.time()}
    path = folder.path / "requests" / f"{id or uuid.uuid4().hex}.json"
    write_whole(path, json.dumps(with_text_keys(content)).encode())


def pending(folder: StudyFolder) -> list[Request]:
    """Return the requests in the order in which they were made."""
    found = []
    for path in folder.path.glob("requests/[!.]*.json"):
        with suppress(FileNotFoundError, ValueError, TypeError):
            found.append(Request(path, **with_any_keys(json.loads(path.read_bytes()))))
    return sorted(found, key=lambda request: request.time)
