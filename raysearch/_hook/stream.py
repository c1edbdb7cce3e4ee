"""The writing end of a trial's stream of events. `_worker/events.py` is the reading end.

The stream is the pipe to which the program also prints, so events and text keep their order.
"""

from __future__ import annotations

import json
import os
import select
import threading
from contextlib import suppress
from typing import Any

PIPE = "stream"
"""The name of the pipe in the trial's hook folder."""
BELL = "bell"
"""The name of a second pipe, on which a process that waits wakes the worker from its nap."""
MARK = b"\0\x1eRS"
"""Begins each frame. One of the next three follows it."""
UPDATE, PART, LAST_PART = b"u", b"p", b"e"

# Linux writes up to PIPE_BUF bytes in one piece, so no other process can print into a frame.
_PART_BYTES = select.PIPE_BUF - 32


def reply_pipe(folder: str, pid: int) -> str:
    """Return the path of the pipe on which a process waits for the worker."""
    return os.path.join(folder, f"reply-{pid}")


def number(value: Any) -> float | None:
    """Return a scalar of any library as a float."""
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except Exception:  # a picture, a table, or a tensor of many values
        return None


class Stream:
    """One process's connection to the worker. Its methods raise `OSError` if the worker is gone."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.descriptor = os.open(os.path.join(folder, PIPE), os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(self.descriptor, True)
        self._lock = threading.RLock()
        self._replies: int | None = None

    def after_fork(self) -> None:
        self._lock, self._replies = threading.RLock(), None

    def tell_update(self) -> None:
        os.write(self.descriptor, MARK + UPDATE)

    def tell(self, kind: str, **fields: Any) -> None:
        """Send an event, and carry on."""
        body = json.dumps({"kind": kind, **fields}, default=number, skipkeys=True).encode()
        with self._lock:
            for start in range(0, len(body), _PART_BYTES):
                end = start + _PART_BYTES
                frame = LAST_PART if end >= len(body) else PART
                os.write(
                    self.descriptor, b"%b%b%d %b\n" % (MARK, frame, os.getpid(), body[start:end])
                )

    def ask(self, kind: str, **fields: Any) -> None:
        """Send an event, and stand still until the worker has dealt with it."""
        with self._lock:
            if self._replies is None:
                path = reply_pipe(self._folder, os.getpid())
                if not os.path.exists(path):
                    os.mkfifo(path, 0o600)
                self._replies = os.open(path, os.O_RDWR)
            self.tell(kind, waits=True, **fields)
            bell = os.open(os.path.join(self._folder, BELL), os.O_RDWR | os.O_NONBLOCK)
            with suppress(BlockingIOError):
                os.write(bell, b".")
            os.close(bell)
            waiting = select.poll()
            waiting.register(self._replies, select.POLLIN)
            waiting.register(self.descriptor, select.POLLERR)
            if self._replies not in dict(waiting.poll()):
                raise BrokenPipeError
            os.read(self._replies, 1)

    def close(self) -> None:
        os.close(self.descriptor)
        if self._replies is not None:
            os.close(self._replies)
