"""The reading end of a trial's stream of events. `_hook/stream.py` is the writing end."""

import fcntl
import json
import os
import re
import select
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._hook import stream
from .._hook.observer import GIVEN

Event = dict[str, Any]
"""What the hook has told, under its `kind` and `pid`. With `waits`, the code stands still."""
Item = bytes | int | Event
"""Printed bytes, a number of optimiser updates, or an event."""

_UPDATE = stream.MARK + stream.UPDATE
_FRAME = re.compile(
    b"((?:%b)+)|%b([%b%b])(\\d+) (.*)\\n" % (_UPDATE, stream.MARK, stream.PART, stream.LAST_PART)
)
_NAP_MS = 50
"""A reader that woke for each update of a millisecond would slow the training."""


class EventStream:
    """A folder that holds the pipe, and what the hook is `given`."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="raysearch-", ignore_cleanup_errors=True)
        self.folder = self._scratch.name
        Path(self.folder, GIVEN).write_text(json.dumps(given, default=str))
        self._path = Path(self.folder, stream.PIPE)
        os.mkfifo(self._path, 0o600)
        self._pipe = os.fdopen(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)
        os.mkfifo(bell := Path(self.folder, stream.BELL), 0o600)
        self._bell = os.fdopen(os.open(bell, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0)
        self._parts: dict[bytes, bytes] = {}
        self._is_awaited = True

    def open_for_writing(self) -> int:
        """Return a descriptor for a program to print to."""
        return os.open(self._path, os.O_WRONLY)

    def read(self) -> list[Item] | None:
        """Wait for more of the stream. Return None once all who wrote to it have closed it."""
        if not self._is_awaited:
            napping = select.poll()
            napping.register(self._bell, select.POLLIN)
            napping.poll(_NAP_MS)
        self._bell.read(select.PIPE_BUF)
        waiting = select.poll()
        waiting.register(self._pipe, select.POLLIN)
        waiting.poll()
        # A read that empties the pipe cuts no frame in two.
        capacity = fcntl.fcntl(self._pipe, fcntl.F_GETPIPE_SZ)
        if (content := self._pipe.read(capacity)) == b"":
            return None
        items = self._parse(content or b"")
        self._is_awaited = _UPDATE not in (content or b"") or len(content or b"") > capacity // 2
        return items

    def reply(self, event: Event) -> None:
        """Let the code that waits at this event go on."""
        with suppress(OSError):  # it has been killed
            pipe = os.open(
                stream.reply_pipe(self.folder, event["pid"]), os.O_WRONLY | os.O_NONBLOCK
            )
            try:
                os.write(pipe, b".")
            finally:
                os.close(pipe)

    def close(self) -> None:
        self._pipe.close()
        self._bell.close()
        self._scratch.cleanup()

    def _parse(self, content: bytes) -> list[Item]:
        items: list[Item] = []
        end = 0
        for frame in _FRAME.finditer(content):
            updates, kind, pid, body = frame.groups()
            items.append(content[end : frame.start()])
            end = frame.end()
            if updates:
                items.append(len(updates) // len(_UPDATE))
                continue
            self._parts[pid] = self._parts.get(pid, b"") + body
            if kind == stream.LAST_PART:
                with suppress(ValueError):  # a signal's handler spoke in the middle of it
                    items.append(json.loads(self._parts.pop(pid)) | {"pid": int(pid)})
        return [item for item in (*items, content[end:]) if item]


def waits(event: Event) -> bool:
    """Return whether the code stands still at this event until it gets a reply."""
    return "waits" in event
