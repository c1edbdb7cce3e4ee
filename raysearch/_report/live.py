"""Keeps a running study's HTML report fresh, from a process of its own."""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from .._study.folder import StudyFolder

_FIRST_AFTER_S = 15.0
_LEAST_PAUSE_S = 5.0
_PAUSE_PER_CPU_S = 30
"""The pause after a rewrite, in units of its CPU time. Refreshing thus takes about 3% of a core."""


class LiveReport:
    """The HTML report of a running study. Call `tick` from the main loop, and `close` at the end.

    It first appears `after_s` after the first tick, so a short study starts no process.
    """

    def __init__(self, folder: StudyFolder, after_s: float = _FIRST_AFTER_S) -> None:
        self._folder = folder
        self._after_s, self._due = after_s, math.nan
        self._process: subprocess.Popen[bytes] | None = None

    def tick(self) -> None:
        if math.isnan(self._due):
            self._due = time.monotonic() + self._after_s
        if time.monotonic() < self._due:
            return
        self._due = math.inf
        # The study is whole without it.
        with suppress(OSError), self._folder.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(self._folder.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is the driver's to handle
            )

    def close(self) -> None:
        self._due = math.inf
        if process := self._process:
            self._process = None
            with process:
                process.terminate()


def _keep_fresh(folder: StudyFolder) -> None:
    """Rewrite the HTML report whenever the record has changed."""
    from .page import write_report

    written_for = None
    while True:
        began = time.process_time()
        try:
            files = [*folder.path.glob("trials/*/record.jsonl"), *folder.path.glob("notes.json")]
            if (state := [(file, file.stat().st_mtime_ns) for file in files]) != written_for:
                written_for = state
                write_report(folder.path, running=True, check_ranges=False)
        except OSError as error:  # the disk is full, or a file went while it was being read
            print(f"The HTML report was not written: {error}", file=sys.stderr)
        time.sleep(max(_LEAST_PAUSE_S, _PAUSE_PER_CPU_S * (time.process_time() - began)))


def _end_with_driver() -> None:
    """Wait for the driver's end of the pipe to close, as it does when the driver is killed too."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that no half-written file is left
    threading.Thread(target=_end_with_driver, daemon=True).start()
    _keep_fresh(StudyFolder(Path(sys.argv[1])))
