"""Writes what a trial prints to its `output.txt`, as it is printed."""

import threading
import time
from pathlib import Path
from typing import Self

_REDRAW_S = 2
_LONGEST_HELD = 2**16


class OutputFile:
    """A trial's `output.txt`. It keeps a progress bar's state every few seconds, and the last."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a", encoding="utf-8", errors="replace", newline="")
        self._lock = threading.RLock()
        self._line = ""
        """The line that has not ended yet, as a terminal would show it."""
        self._redrawn_at = time.monotonic()
        self._written = ""
        """How much of that line, or which earlier state of it, is in the file."""
        self.last_line = ""
        """The last one that is not blank."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def write(self, text: str) -> None:
        with self._lock:
            if self._file.closed:
                return
            *lines, rest = (self._line + text).split("\n")
            for line in lines:
                self._catch_up(_last_state(line).rstrip("\r"))
                self._file.write("\n")
                self._written = ""
            self._line = _last_state(rest)
            if len(self._line) > _LONGEST_HELD:
                self._catch_up(self._line)
                self._line = self._written = ""
            self.flush()

    def flush(self) -> None:
        """Writes the unfinished line too, unless it was redrawn only a moment ago."""
        with self._lock:
            line, now = self._line.rstrip("\r"), time.monotonic()
            if line.startswith(self._written):
                self._catch_up(line)
            elif now - self._redrawn_at > _REDRAW_S:
                self._catch_up(line)
                self._redrawn_at = now
            self._file.flush()

    def close(self) -> None:
        with self._lock:
            if self._line:
                self.write("\n")
            self._line = self._written = ""
            self._file.close()

    def _catch_up(self, line: str) -> None:
        grown = line.startswith(self._written)
        self._file.write(line[len(self._written) :] if grown else f"\n{line}")
        self._written, self.last_line = line, line.strip() or self.last_line


def _last_state(line: str) -> str:
    """Drops what a carriage return has drawn over. One at the end has drawn over nothing yet."""
    drawn = line.rstrip("\r")
    return drawn[drawn.rfind("\r") + 1 :] + line[len(drawn) :][:1]
