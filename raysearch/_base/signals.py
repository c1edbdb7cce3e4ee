"""Ctrl-C and SIGTERM: the first asks for an orderly stop, and the second ends at once."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

STOPPED = "Stopped. The same command again resumes the study."
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def handle_for_a_command() -> None:
    """Install the handlers. The second signal is as safe as `kill -9`, which a study survives."""

    def first(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, second)
        raise KeyboardInterrupt

    def second(*_: object) -> None:
        show_cursor = "\x1b[?25h\n" if sys.__stderr__ and sys.__stderr__.isatty() else ""
        with suppress(OSError):
            os.write(2, f"{show_cursor}{STOPPED}\n".encode())
        os._exit(130)  # what a shell gives a command that Ctrl-C has ended

    for number in _SIGNALS:
        signal.signal(number, first)


@contextmanager
def deferred() -> Iterator[Callable[[], bool]]:
    """Yields a test for the first signal, whose KeyboardInterrupt waits for the block's end."""
    signalled = False

    def restore() -> None:
        for number, handler in before.items():
            if signal.getsignal(number) is hold:
                signal.signal(number, handler)

    def hold(number: int, frame: FrameType | None) -> None:
        nonlocal signalled
        signalled = True
        restore()
        if callable(handler := before[number]):
            with suppress(KeyboardInterrupt):
                handler(number, frame)

    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {int(number): signal.signal(number, hold) for number in numbers}
    try:
        yield lambda: signalled
    finally:
        restore()
    if signalled:
        raise KeyboardInterrupt
