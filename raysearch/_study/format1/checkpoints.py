"""Reads a checkpoint of format 1, which packed a Ray Train checkpoint's folder into one file."""

from typing import Any

_FOLDER = "ray.train.Checkpoint"


def packed_files(state: Any) -> dict[str, bytes] | None:
    """Return the content of each file that a state packs, or None if it is an ordinary state."""
    if not (isinstance(state, dict) and _FOLDER in state):
        return None
    files = state[_FOLDER].items()
    return {name: c if isinstance(c, bytes) else c.numpy().tobytes() for name, c in files}
