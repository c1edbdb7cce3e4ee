"""A worker's thread that tells the driver how training is going, and hears when to stop."""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

import psutil

from .messages import Beat

_BEAT_S, _LOOK_S = 0.5, 5
_BUSY_SHARE = 0.1  # of one core. A worker that only beats takes about a fiftieth
_FRAMES = 12


class Heartbeat:
    """A worker's regular sign of life. Make it in the thread that trains.

    `send` returns whether the study is stopping.
    """

    def __init__(self, send: Callable[[Beat], bool]) -> None:
        self._send, self._trainer = send, threading.current_thread()
        self._at: tuple[str | None, int] = (None, 0)
        self._stopping = False

    def start(self) -> None:
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def begin(self, trial: str | None, step: int = 0) -> None:
        self._at = trial, step

    def on_step(self, step: int) -> bool:
        self._at = self._at[0], step
        return self._stopping

    def _beat(self) -> None:
        looked, used, work, stack = time.monotonic(), _cpu_seconds(), 0, ""
        while True:
            if (passed := time.monotonic() - looked) > _LOOK_S:
                before, used, looked = used, _cpu_seconds(), time.monotonic()
                if abs(used - before) > _BUSY_SHARE * passed:
                    work += 1
                stack = self._stack()
            self._stopping = self._send(Beat(*self._at, work, stack))
            time.sleep(_BEAT_S)

    def _stack(self) -> str:
        """Return the stack of the thread that trains. A user's function has a thread of its own."""
        thread = next((t for t in threading.enumerate() if t.name == "trial"), self._trainer)
        frame = sys._current_frames().get(thread.ident or 0)
        return "".join(traceback.format_stack(frame, _FRAMES)) if frame else ""


def _cpu_seconds() -> float:
    """Return the CPU seconds of this worker and its child processes."""
    total, worker = 0.0, psutil.Process()
    for process in [worker, *worker.children(recursive=True)]:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total
