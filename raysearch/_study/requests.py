"""Requests to a study from other processes. Each is a file, so it survives a kill.

The driver stays the one writer of the record. It deletes a request once its effect is recorded.
"""

import logging
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .._base.files import write_whole
from .._base.nested import with_any_keys, with_text_keys
from . import format2
from .copies import sealed, unsealed
from .folder import StudyFolder

log = logging.getLogger("raysearch")

Kind = Literal["add", "stop_trial", "stop_study", "budget"]


@dataclass(frozen=True)
class Request:
    """One change that another process asks of a study."""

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
    write_whole(path, sealed(with_text_keys(content)))


def pending(folder: StudyFolder) -> list[Request]:
    """Return the requests in the order in which they were made. A damaged one is deleted."""
    found = []
    for path in folder.path.glob("requests/[!.]*.json"):
        try:
            content = unsealed(format2.upgrade_line(path.read_bytes()))
            found.append(Request(path, **with_any_keys(content)))
        except FileNotFoundError:
            continue
        except (ValueError, TypeError):
            log.warning("A request of `raysearch add` or `stop` was damaged. Give it again.")
            path.unlink(missing_ok=True)
    return sorted(found, key=lambda request: request.time)
