"""Keeps Python's garbage collector from slowing down start-up.

Importing Ray, torch and MLflow makes millions of objects that last. At its usual threshold the
collector walks them again and again, which takes a quarter of a process's start.
"""

import gc

_USUAL = gc.get_threshold()


def collect_rarely() -> None:
    gc.set_threshold(200_000)  # new objects between two collections, in place of 700


def collect_as_usual() -> None:
    """Call it before any training, whose cycles may hold GPU memory."""
    gc.freeze()
    gc.set_threshold(*_USUAL)
